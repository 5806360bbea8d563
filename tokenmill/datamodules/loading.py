"""What both modules share: the form of a batch, the loader's settings, and sharing examples out among ranks."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, DistributedSampler

from tokenmill.pack.blocks import Block


def collate(blocks: Sequence[Block]) -> dict[str, torch.Tensor]:
    """`labels[:, i]` is the token after `input_ids[:, i]`, or -100. `attention_mask` is 0 on filling."""
    inputs = np.stack([block.ids[:-1] for block in blocks])
    arrays = {
        "input_ids": inputs,
        "labels": np.stack([block.labels for block in blocks]),
        "attention_mask": np.arange(inputs.shape[1]) < np.array([[block.used] for block in blocks]),
    }
    return {name: torch.from_numpy(array.astype(np.int64)) for name, array in arrays.items()}


class RankSampler(DistributedSampler[int]):
    """One rank's share of the positions of an epoch.

    It is a DistributedSampler so that Lightning does not wrap it in one, which would repeat examples to even the ranks.
    """

    def __init__(self, count: int, index_at: Callable[[int], int], rank: int, world_size: int, even: bool) -> None:
        """With `even`, the last few positions are left out: in training, a rank with one more batch would hang."""
        super().__init__(range(count), world_size, rank)  # type: ignore[arg-type]
        self._count, self._index_at, self._served = count, index_at, count - even * (count % world_size)

    def __len__(self) -> int:
        return len(range(self.rank, self._served, self.num_replicas))

    def __iter__(self) -> Iterator[int]:
        first = self.epoch * self._count
        return map(self._index_at, range(first + self.rank, first + self._served, self.num_replicas))


class Loading(LightningDataModule):
    def __init__(self, batch_size: int, num_workers: int, pin_memory: bool) -> None:
        super().__init__()
        self.batch_size, self.num_workers, self.pin_memory = batch_size, num_workers, pin_memory

    def ranks(self) -> tuple[int, int]:
        """Return this process's rank and the number of ranks: the Trainer's, or else torch.distributed's."""
        if self.trainer:
            return self.trainer.global_rank, self.trainer.world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return 0, 1

    def loader(self, dataset: Any, kind: type[DataLoader[Any]] = DataLoader, **options: Any) -> DataLoader[Any]:
        settings: dict[str, Any] = {
            "num_workers": self.num_workers,
            "pin_memory": self.pin_memory,
            "collate_fn": collate,
        }
        return kind(dataset, self.batch_size, **settings | options)

    def validation_loader(self, examples: Any, **options: Any) -> DataLoader[Any]:
        """Each example once, on one rank. With fewer than ranks, the last ranks get none."""
        count = len(examples)
        return self.loader(
            examples, sampler=RankSampler(count, lambda at: at % count, *self.ranks(), even=False), **options
        )
