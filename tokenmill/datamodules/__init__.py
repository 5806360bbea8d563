"""LightningDataModules, for training loops of your own."""

from tokenmill.datamodules.packed import PackedDataModule
from tokenmill.datamodules.streaming import StreamingDataModule

__all__ = ["PackedDataModule", "StreamingDataModule"]
