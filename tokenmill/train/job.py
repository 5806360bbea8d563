"""What a trained model depends on."""

from typing import Any

from tokenmill.config.schema import Train
from tokenmill.job import Job

# training.json, beside the weights: how a checkpoint was made.
REPORT_VERSION = 1
REPORT_FILE = "training.json"
LOSSES_FILE = "metrics.csv"


class TrainJob(Job):
    """Train a model from random weights."""

    version: int = 1
    model: str
    dataset: str
    architecture: dict[str, Any]
    # Without micro_batch_size, which changes the memory that a step needs but not its gradient.
    train: Train

    @property
    def title(self) -> str:
        return f"train {self.model}"
