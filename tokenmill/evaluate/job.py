"""What an evaluation's data, its n-grams and its result depend on."""

from tokenmill.config.evaluation import Measuring
from tokenmill.job import Frozen, Job
from tokenmill.read.documents import Reading

RESULT_VERSION = 1
HARNESS = "lm_eval"


class Task(Frozen):
    # The harness's name for it, or the path of a task file.
    name: str
    # The harness's version, which its own tasks are a part of.
    harness: str
    # With a task file: the plan entry that has the hash of each file that it stands on.
    files: str | None = None


class FetchedTask(Frozen):
    task: Task
    folder: str


class HeldOut(Frozen):
    source: str
    reading: Reading
    # The plan entry that lists the source's shards.
    shards: str


class FetchTaskJob(Job):
    """Store the data of a harness task."""

    version: int = 1
    task: Task

    @property
    def title(self) -> str:
        return f"fetch {self.task.name}"


class NgramsJob(Job):
    """Write the word n-grams of an evaluation's texts."""

    version: int = 1
    evaluation: str
    on: HeldOut | FetchedTask

    @property
    def title(self) -> str:
        return f"n-grams {self.evaluation}"


class EvaluateJob(Job):
    """Measure an exported model."""

    version: int = 1
    model: str
    evaluation: str
    on: HeldOut | FetchedTask
    settings: Measuring
    trust_remote_code: bool

    @property
    def title(self) -> str:
        return f"evaluate {self.model}/{self.evaluation}"
