"""A LightningDataModule over a packed dataset."""

from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

from tokenmill.datamodules.loading import Loading, RankSampler
from tokenmill.errors import UserError
from tokenmill.pack.blocks import Blocks
from tokenmill.pack.find import find_dataset
from tokenmill.pack.manifest import Manifest
from tokenmill.train.order import Order


class PackedDataModule(Loading):
    """Serves blocks in the order of tokenmill's own trainer, with the dataset's weights, masks and filling honoured.

    `dataset` is a name under results/packed, or a folder. `batch_size` is for one rank.
    """

    def __init__(
        self, dataset: str | Path, batch_size: int = 8, num_workers: int = 0, pin_memory: bool = False, seed: int = 0
    ) -> None:
        super().__init__(batch_size, num_workers, pin_memory)
        self.folder, self.seed = find_dataset(dataset, packed_only=True).parent.absolute(), seed
        self.manifest = Manifest.load(self.folder)
        self.vocab_size, self.sequence_length = self.manifest.vocab_size, self.manifest.sequence_length

    def train_dataloader(self) -> DataLoader[Any]:
        blocks, (_, world_size) = Blocks(self.folder, "train", self.manifest), self.ranks()
        if len(blocks) < world_size:
            raise UserError(f"{self.folder} has {len(blocks)} training blocks, too few for {world_size} ranks.")
        order = Order(self.manifest.blocks("train"), self.manifest.weights, self.seed)
        return self.loader(blocks, sampler=RankSampler(len(blocks), order.__getitem__, self))

    def val_dataloader(self) -> DataLoader[Any]:
        return self.validation_loader(Blocks(self.folder, "val", self.manifest))
