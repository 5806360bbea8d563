"""Which block comes at which position of a run. It is computed, not stored, so it takes no memory at any size."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from math import lcm

import xxhash

from tokenmill.config.numbers import exact

_ROUNDS = 6


def _shuffled(index: int, blocks: int, seed: int, epoch: int, backwards: bool = False) -> int:
    # A Feistel network shuffles the numbers below a power of four. Applied until the result is in range, it shuffles
    # any smaller range too.
    half = max(1, -(-(blocks - 1).bit_length() // 2))
    mask, turn = (1 << half) - 1, -1 if backwards else 1
    while True:
        left, right = (index >> half, index & mask)[::turn]
        for round_ in range(_ROUNDS)[::turn]:
            noise = xxhash.xxh3_64_intdigest(struct.pack("<4Q", seed, epoch, round_, right))
            left, right = right, left ^ (noise & mask)
        left, right = (left, right)[::turn]
        index = left << half | right
        if index < blocks:
            return index


def block_at(position: int, blocks: int, seed: int) -> int:
    """Each epoch of `blocks` positions holds every block once, in an order of its own."""
    epoch, index = divmod(position, blocks)
    return _shuffled(index, blocks, seed, epoch)


class Order:
    """Without weights, each block comes once an epoch. With them, each source goes through epochs of its own."""

    def __init__(self, blocks: Mapping[str, int], weights: Mapping[str, float] | None, seed: int) -> None:
        """`blocks` is each source's number of them, in the order in which they lie."""
        self._seed = seed
        if not weights:
            self._sources = [(1, sum(blocks.values()))]
            return
        scale = lcm(*(exact(weight).denominator for weight in weights.values()))
        self._sources = [(int(exact(weights[source]) * scale), count) for source, count in blocks.items()]

    def drawn(self, positions: int) -> list[int]:
        """Return how many of the first positions each weighted source takes."""
        left, counts = sum(weight for weight, _ in self._sources), []
        for weight, _ in self._sources:
            counts.append(positions * weight // left)
            positions, left = positions - counts[-1], left - weight
        return counts

    def __getitem__(self, position: int) -> int:
        # Each source takes its share of the positions that those before it left, evenly spread. So any stretch of a run
        # has the shares to within a block or so for each source.
        left, first = sum(weight for weight, _ in self._sources), 0
        for at, (weight, blocks) in enumerate(self._sources):
            taken = position * weight // left
            if (position + 1) * weight // left > taken:
                return first + block_at(taken, blocks, self._seed + (at << 32))
            position, left, first = position - taken, left - weight, first + blocks
        raise AssertionError("the last source takes every position that is left")

    def positions_of(self, block: int, positions: int) -> Iterator[int]:
        """Yield those of the first positions that hold a block."""
        at = 0
        while block >= (blocks := self._sources[at][1]):
            at, block = at + 1, block - blocks
        for epoch in range(-(-self.drawn(positions)[at] // blocks)):
            taken = epoch * blocks + _shuffled(block, blocks, self._seed + (at << 32), epoch, backwards=True)
            if (position := bisect_right(range(positions), taken, key=lambda p: self.drawn(p + 1)[at])) < positions:
                yield position
