"""dataset.json: all that a later stage needs to know of a packed dataset."""

from typing import Self

from tokenmill import layout
from tokenmill.job import Frozen
from tokenmill.stored import read_json

VERSION = 1


class Chunk(Frozen):
    file: str
    source: str
    blocks: int
    # How many tokens at its end only fill the last block.
    filling: int
    hash: str


class Accounts(Frozen):
    """One source's rows: `rows` is the sum of `dropped` and `documents`. All after `dropped` are by split."""

    rows: int
    dropped: dict[str, int]
    documents: dict[str, int]
    tokens: dict[str, int]
    filling: dict[str, int]
    # Those of `tokens` that are the tokenizer's unknown token.
    unknown: dict[str, int]

    def __str__(self) -> str:
        text = f"kept {sum(self.documents.values()):,} of {self.rows:,} pages"
        text += f" ({self.documents['val']:,} for validation), {sum(self.tokens.values()):,} tokens"
        if unknown := sum(self.unknown.values()):
            text += f", of which {unknown:,} stand for text that the tokenizer cannot spell"
        reasons = ", ".join(f"{count:,} {_WORDS.get(reason, reason)}" for reason, count in self.dropped.items())
        return f"{text}; dropped {reasons}" if reasons else text


_WORDS = {"empty": "as empty", "keep": "by `keep`", "null": "for a null in `keep` or `top`", "top": "by `top`"}


class Manifest(Frozen):
    version: int = VERSION
    made_by: str
    sequence_length: int
    dtype: str
    vocab_size: int
    eos_id: int
    sources: dict[str, Accounts]
    chunks: dict[str, list[Chunk]]

    @classmethod
    def load(cls, dataset: str) -> Self:
        return cls.model_validate(read_json(layout.path(layout.MANIFEST, dataset=dataset), VERSION))
