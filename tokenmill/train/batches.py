"""Blocks as the tensors of one forward pass."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from tokenmill.pack.blocks import NOT_LEARNED, Blocks

# Kernels are made anew for each shape, so a trimmed pass is a multiple of this long.
_LENGTH_STEP = 32


class Batch(NamedTuple):
    inputs: torch.Tensor
    # Each input's place in its own document. None where each row counts as one document.
    positions: torch.Tensor | None
    # The inputs that have something to learn, counted through all rows, and what each should predict.
    learned: torch.Tensor
    targets: torch.Tensor
    # How many inputs are followed by a token that is not filling.
    tokens: int


class Batcher:
    """Deals blocks out to the processes, and cuts this one's share into passes."""

    def __init__(self, size: int, rank: int, processes: int, apart: bool, one_shape: bool) -> None:
        """`apart` keeps a block's documents from seeing each other. A compiled model wants `one_shape`."""
        self._size, self._rank, self._processes = size, rank, processes
        self._apart, self._one_shape = apart, one_shape

    def passes(self, blocks: Blocks, indexes: Sequence[int]) -> Iterator[Batch]:
        """Every process gets as many passes, if need be empty ones: under FSDP each pass needs them all."""
        own, most = indexes[self._rank :: self._processes], -(-len(indexes) // self._processes)
        for start in range(0, most, self._size):
            yield self.batch(blocks, own[start : start + self._size])

    def batch(self, blocks: Blocks, indexes: Sequence[int]) -> Batch:
        rows, length, tokens = self._size if self._one_shape else max(1, len(indexes)), blocks.size - 1, 0
        inputs, labels = np.zeros((rows, length), np.int64), np.full((rows, length), NOT_LEARNED)
        firsts = np.zeros((rows, length), np.int64)
        for row, index in enumerate(indexes):
            block = blocks[index]
            inputs[row], labels[row], tokens = block.ids[:-1], block.labels, tokens + block.used - 1
            for start in blocks.later_starts(index) if self._apart else ():
                # Alone, a document's first token would be nobody's target.
                firsts[row, start:], labels[row, start - 1] = start, NOT_LEARNED
        if not self._one_shape:
            # Nothing attends to what follows the last target.
            needed = np.flatnonzero((labels != NOT_LEARNED).any(0)).max(initial=0) + 1
            length = min(length, -(-needed // _LENGTH_STEP) * _LENGTH_STEP)
        inputs, labels, firsts = (each[:, :length].copy() for each in (inputs, labels, firsts))
        several = firsts.any() or (self._apart and self._one_shape)
        positions = torch.from_numpy(np.arange(length) - firsts) if several else None
        learned = np.flatnonzero(labels != NOT_LEARNED)
        targets = torch.from_numpy(labels.take(learned))
        return Batch(torch.from_numpy(inputs), positions, torch.from_numpy(learned), targets, tokens)
