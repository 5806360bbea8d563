"""What a chunk and a dataset's index depend on."""

from tokenmill.job import Frozen, Job
from tokenmill.keep.job import Selection
from tokenmill.plan.models import ModelRef
from tokenmill.plan.shards import ShardRef


class Settings(Frozen):
    dataset: str
    tokenizer: ModelRef
    sequence_length: int
    validation: float
    packing: str = "concat"

    @property
    def block(self) -> int:
        """A stored block has one token more than the model sees, as the last one is only a target."""
        return self.sequence_length + 1


class PackJob(Job):
    """Pack the kept documents of one shard into a training chunk and a validation chunk."""

    version: int = 1
    settings: Settings
    selection: Selection
    shard: ShardRef
    # The shard's position in its source. Only `top` needs it, to break ties.
    position: int | None = None

    @property
    def title(self) -> str:
        return f"pack {self.settings.dataset}/{self.selection.source}/{self.shard.name}"


class Ingredient(Frozen):
    selection: Selection
    # The plan entry that lists the source's shards.
    shards: str


class IndexJob(Job):
    """Write a dataset's litdata indexes and add up its accounts."""

    version: int = 1
    settings: Settings
    mix: list[Ingredient]

    @property
    def title(self) -> str:
        return f"index {self.settings.dataset}"
