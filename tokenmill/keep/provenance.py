"""What a dataset's rows were made from, as cards tell it. It holds no local path, as it is meant to be published."""

from typing import Self

from tokenmill.job import Frozen
from tokenmill.plan.models import ModelRef


class Pinned(Frozen):
    """A Hub repository and its commit, or local files and a hash of them."""

    repo: str | None = None
    identity: str

    @classmethod
    def of(cls, model: ModelRef) -> Self:
        return cls(repo=model.repo, identity=model.identity)


class ScoredBy(Frozen):
    name: str
    model: Pinned
    # If so, `model` is its encoder.
    trained_on_labels: bool = False
    screen_below: float | None = None


class SourceOrigin(Frozen):
    name: str
    data: Pinned
    # Those of the source's settings that choose among its rows, and that make a document of one.
    settings: dict[str, object] = {}
    classifiers: list[ScoredBy] = []
    keep: str | None = None
    top: float | None = None
    weight: float | None = None


class Provenance(Frozen):
    sources: list[SourceOrigin]
    tokenizer: Pinned | None = None
    # `chatml`, or the Hub id of the model that it is from. A file's name is left out.
    chat_template: str | None = None
