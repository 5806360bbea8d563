"""What a prepared classifier and a scored shard depend on."""

from pathlib import Path

from tokenmill import layout
from tokenmill.config.schema import Precision
from tokenmill.job import Frozen, Job
from tokenmill.plan.models import ModelRef
from tokenmill.plan.shards import ShardRef

# The format of the notes in a scored parquet's footer.
SCORED_VERSION = 1


class Settings(Frozen):
    classifier: str
    # None for a classifier that we train: the job's `after` then stands for it.
    model: ModelRef | None = None
    precision: Precision = "auto"
    max_length: int | None = None
    positive_label: str | None = None

    def folder(self) -> Path:
        return self.model.open() if self.model else layout.path(layout.CLASSIFIER, classifier=self.classifier)


class Sample(Frozen):
    """Where a preparing job finds real pages the first time. It is no part of the job, as the sample is then frozen."""

    shards: str
    text: str


class PrepareJob(Job):
    """Choose how a classifier runs here, and check that against plain fp32 transformers."""

    version: int = 1
    settings: Settings

    @property
    def title(self) -> str:
        return f"prepare {self.settings.classifier}"


class ScoreJob(Job):
    """Score one shard."""

    version: int = 1
    settings: Settings
    source: str
    text: str
    shard: ShardRef

    @property
    def title(self) -> str:
        return f"score {self.source}/{self.settings.classifier}/{self.shard.name}"
