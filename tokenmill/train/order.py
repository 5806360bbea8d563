"""Which block comes at which position of a run. It is computed, not stored, so it takes no memory at any size."""

import struct

import xxhash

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
