"""The typed config. Every default lives here, and docs/config.md lists every key."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tokenmill import layout
from tokenmill.config import architecture, expression
from tokenmill.config.numbers import Count, Real, Size
from tokenmill.job import Frozen


def _name(value: str) -> str:
    if not re.fullmatch(layout.NAME, value) or len(value) > 64:
        raise ValueError(f"{value!r} becomes a folder name: use up to 64 letters, digits, '_', '-' and '.'.")
    return value


def _has_a_unit(size: int) -> int:
    if size < 1000:
        raise ValueError(f"{size} bytes is too small: give at least 1kB. Is a unit missing, as in {size}MB?")
    return size


def _not_blank(value: object) -> object:
    # In YAML a forgotten value is null, which must not come to mean "keep everything" or "train for one epoch".
    if value is None:
        raise ValueError("has no value. Give one, or remove the key.")
    return value


def _as_list(value: object) -> object:
    return [] if value is None else [value] if isinstance(value, str) else value


def _as_section(value: object) -> object:
    return {} if value is None else value


Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, Field(min_length=1)]
Positive = Annotated[Count, Field(ge=1)]
Paths = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1)]
Precision = Literal["auto", "fp32", "bf16"]


class Source(Frozen):
    name: Name
    path: Paths
    text: Text = "text"
    shard_size: Annotated[Size, AfterValidator(_has_a_unit)] = 256_000_000
    score_with: Annotated[list[str], BeforeValidator(_as_list)] = []


class Labels(Frozen):
    path: Paths
    text: Text = "text"
    score: Text = "score"


class Classifier(Frozen):
    name: Name
    model: Text = "HuggingFaceFW/fineweb-edu-classifier"
    backend: Literal["auto", "torch"] = "auto"
    precision: Precision = "auto"
    max_length: Positive | None = None
    positive_label: Text | None = None
    labels: Labels | None = None

    @model_validator(mode="after")
    def _one_output_with_labels(self) -> Self:
        if self.labels and self.positive_label:
            raise ValueError("a classifier trained on `labels` has one output, so `positive_label` has no use.")
        return self


class MixEntry(Frozen):
    source: str
    classifier: str | None = None
    keep: Annotated[str, AfterValidator(expression.normalise)] | None = None
    top: Annotated[Real, Field(gt=0, le=1)] | None = None

    _given = field_validator("keep", "top", mode="before")(_not_blank)


class Dataset(Frozen):
    name: Name
    tokenizer: Text
    mix: Annotated[list[MixEntry], Field(min_length=1)]
    sequence_length: Positive = 2048
    validation: Annotated[Real, Field(ge=0, lt=1)] = 0.001
    packing: Literal["concat"] = "concat"


class Train(Frozen):
    tokens: Positive | None = None
    epochs: Annotated[Real, Field(gt=0)] | None = None
    steps: Positive | None = None
    batch_size: Positive = 64
    micro_batch_size: Positive | None = None
    learning_rate: Annotated[Real, Field(gt=0)] = 1e-3
    optimizer: Literal["adamw"] = "adamw"
    schedule: Literal["wsd", "cosine"] = "wsd"
    warmup: Annotated[Real, Field(ge=0, le=0.5)] = 0.05
    weight_decay: Annotated[Real, Field(ge=0)] = 0.1
    max_grad_norm: Annotated[Real, Field(gt=0)] = 1.0
    tie_embeddings: bool = False
    precision: Precision = "auto"
    validate_every: Positive | None = None
    validation_blocks: Positive = 256
    seed: Annotated[Count, Field(ge=0, lt=2**32)] = 0

    _given = field_validator("tokens", "epochs", "steps", mode="before")(_not_blank)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        given = [key for key in ("tokens", "epochs", "steps") if getattr(self, key) is not None]
        if len(given) > 1:
            raise ValueError(f"{' and '.join(given)} each set the length of the run; give only one.")
        return self


class Model(Frozen):
    name: Name
    dataset: str
    architecture: Annotated[dict[str, Any], BeforeValidator(architecture.check)]
    train: Annotated[Train, BeforeValidator(_as_section)] = Train()


class Config(Frozen):
    sources: Annotated[list[Source], BeforeValidator(_as_list)] = []
    classifiers: Annotated[list[Classifier], BeforeValidator(_as_list)] = []
    datasets: Annotated[list[Dataset], BeforeValidator(_as_list)] = []
    models: Annotated[list[Model], BeforeValidator(_as_list)] = []
