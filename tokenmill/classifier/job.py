"""What a trained classifier depends on."""

from tokenmill.job import Job
from tokenmill.plan.models import ModelRef

CARD_FILE = "classifier.json"


class ClassifierJob(Job):
    """Train a regression head on a frozen encoder."""

    version: int = 1
    classifier: str
    encoder: ModelRef
    max_length: int | None = None
    # The plan entry that lists the shards of the labelled files, and their two columns.
    labels: str
    text: str
    score: str

    @property
    def title(self) -> str:
        return f"classifier {self.classifier}"


class CopyJob(Job):
    """Put a trained classifier under results/classifiers."""

    version: int = 1
    classifier: str
    trained: str

    @property
    def title(self) -> str:
        return f"classifier {self.classifier}"
