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

    def __init__(self, count: int, index_at: Callable[[int], int], module: "Loading") -> None:
        """The last few positions are left out: a rank with one more batch would hang the others."""
        rank, world_size = module.ranks()
        super().__init__(range(count), world_size, rank)  # type: ignore[arg-type]
        self._count, self._index_at, self._trainer = count, index_at, module.trainer

    def __len__(self) -> int:
        return self._count // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        # On resuming, Lightning starts the workers before it calls set_epoch(). A plain loop may never call it.
        epoch = self._trainer.current_epoch if self._trainer else self.epoch
        self.epoch, first = epoch + 1, epoch * self._count + self.rank
        yield from (self._index_at(first + at * self.num_replicas) for at in range(len(self)))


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
        count = len(examples)
        return self.loader(examples, sampler=RankSampler(count, lambda at: at % count, self), **options)
