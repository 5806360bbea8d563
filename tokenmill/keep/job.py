"""What decides which rows of a source are kept."""

from tokenmill.job import Frozen, Job


class Selection(Frozen):
    source: str
    text: str
    # Those whose scored files are read, the default one first. With none, rows come straight from the source.
    classifiers: list[str]
    keep: str | None = None
    top: float | None = None


class TopJob(Job):
    """Find the score at which `top` cuts a whole source."""

    version: int = 1
    dataset: str
    selection: Selection
    # The plan entry that lists the source's shards.
    shards: str

    @property
    def title(self) -> str:
        return f"top {self.dataset}/{self.selection.source}"
