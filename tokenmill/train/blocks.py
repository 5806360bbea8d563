"""Random access to the blocks of a packed split. litdata's own scans the list of chunks for every block."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

import numpy as np
import torch

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.pack.chunk import read_tokens, size_of
from tokenmill.pack.manifest import Manifest

# torch's default ignore_index.
NOT_LEARNED = -100


class Blocks:
    def __init__(self, dataset: str, split: str, manifest: Manifest) -> None:
        self._folder = layout.path(layout.PACKED, dataset=dataset) / split
        self._chunks, self._dtype = manifest.chunks[split], np.dtype(manifest.dtype)
        self._size = manifest.sequence_length + 1
        self._starts = [0, *accumulate(chunk.blocks for chunk in self._chunks)]
        for chunk in self._chunks:
            path = self._folder / chunk.file
            if path.stat().st_size != size_of(chunk.blocks * self._size, self._dtype):
                raise UserError(f"{path} has changed since it was packed. Delete it and run again.")

    def __len__(self) -> int:
        return self._starts[-1]

    def batch(self, indexes: Iterable[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return inputs and targets. Filling is known from the record: by its id it is just another EOS."""
        inputs, targets = [], []
        for index in indexes:
            at = bisect_right(self._starts, index) - 1
            chunk, block = self._chunks[at], index - self._starts[at]
            ids = read_tokens(self._folder / chunk.file, self._dtype, block * self._size, self._size).astype(np.int64)
            learned = ids.copy()
            if block == chunk.blocks - 1:
                learned[self._size - chunk.filling :] = NOT_LEARNED
            inputs.append(ids[:-1])
            targets.append(learned[1:])
        return torch.from_numpy(np.stack(inputs)), torch.from_numpy(np.stack(targets))
