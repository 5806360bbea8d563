"""What a shard's signatures and a dataset's copies depend on."""

from typing import Literal

from tokenmill.job import Job
from tokenmill.keep.job import Selection
from tokenmill.plan.shards import ShardRef

Method = Literal["exact", "minhash"]
# In the folder of copies.
REPORT_FILE = "_accounts.json"


def join_megabytes(documents: float) -> int:
    """What the join may hold before it spills. It is the same up to 50 million documents."""
    return max(200, round(4 * documents / 1e6))


class SignJob(Job):
    """Write the signature of each document that `keep` and `top` leave in a shard."""

    version: int = 1
    dataset: str
    method: Method
    selection: Selection
    shard: ShardRef
    # The shard's position in its source. Only `top` needs it, to break ties.
    position: int | None = None

    @property
    def title(self) -> str:
        return f"sign {self.dataset}/{self.selection.source}/{self.shard.name}"


class CopiesJob(Job):
    """List for each shard the documents that copy an earlier one of the dataset."""

    version: int = 1
    dataset: str
    method: Method
    # In the order of the mix: a source, and the plan entry that lists its shards.
    sources: list[tuple[str, str]]

    @property
    def title(self) -> str:
        return f"dedup {self.dataset}"
