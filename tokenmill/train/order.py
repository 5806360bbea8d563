"""Which block comes at which position of a run. It is computed, not stored, so it takes no memory at any size."""

import struct
from collections.abc import Mapping
from math import lcm

import xxhash

from tokenmill.config.numbers import exact

_ROUNDS = 6


def block_at(position: int, blocks: int, seed: int) -> int:
    """Each epoch of `blocks` positions holds every block once, in an order of its own."""
    epoch, index = divmod(position, blocks)
    # A Feistel network shuffles the numbers below a power of four. Applied until the result is in range, it shuffles
    # any smaller range too.
    half = max(1, -(-(blocks - 1).bit_length() // 2))
    mask = (1 << half) - 1
    while True:
        left, right = index >> half, index & mask
        for round_ in range(_ROUNDS):
            noise = xxhash.xxh3_64_intdigest(struct.pack("<4Q", seed, epoch, round_, right))
            left, right = right, left ^ (noise & mask)
        index = left << half | right
        if index < blocks:
            return index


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
