"""Why each row of a shard is dropped, if it is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tokenmill.config import expression
from tokenmill.config.expression import Column
from tokenmill.errors import UserError, suggest
from tokenmill.keep.evaluate import Mismatch, condition
from tokenmill.keep.job import Selection
from tokenmill.keep.rows import Rows

SCORE = Column("score")


class Dropped(StrEnum):
    EMPTY = "empty"
    KEEP = "keep"
    NULL = "null"
    TOP = "top"


@dataclass
class Verdicts:
    """For some consecutive rows: their texts if asked for, their scores if there is a `top`, and what dropped each."""

    # The index in the shard of the first of them.
    start: int
    texts: list[str]
    scores: list[float]
    dropped: list[Dropped | None]


def columns_used(selection: Selection) -> set[Column]:
    in_keep = expression.columns(expression.parse(selection.keep)) if selection.keep else set()
    return in_keep | ({SCORE} if selection.top else set())


def apply_keep(rows: Rows, selection: Selection, with_text: bool) -> Iterator[Verdicts]:
    """Judge rows by `keep`, and drop those that `top` cannot rank."""
    tree = expression.parse(selection.keep or "True")
    for column, label in expression.texts_compared(tree):
        # `label != "negative"` would quietly keep everything if the model spells it NEGATIVE.
        if (labels := rows.labels.get(column)) and label not in labels:
            raise UserError(f"{_settings(selection)}: the classifier has no label {label!r}. {suggest(label, labels)}")
    passes = condition(tree)
    text, start = Column(rows.text), 0
    for count, cells in rows.batches(columns_used(selection) | ({text} if with_text else set())):
        verdicts = Verdicts(start, [cell or "" for cell in cells[text]] if with_text else [], [], [])
        for at in range(count):
            row = {column: column_cells[at] for column, column_cells in cells.items()}
            try:
                result = passes(row)
                score = _rank(row[SCORE]) if result and selection.top else 0.0
            except Mismatch as error:
                raise UserError(f"{rows.origins.describe(start + at)}: {_settings(selection)}: {error}.") from None
            verdicts.scores.append(score)
            if result is None or math.isnan(score):
                verdicts.dropped.append(Dropped.NULL)
            else:
                verdicts.dropped.append(None if result else Dropped.KEEP)
        yield verdicts
        start += count


def _rank(cell: Any) -> float:
    if isinstance(cell, str | list | dict):
        raise Mismatch(f"`top` ranks by `score`, which here is {repr(cell)[:40]} and not a number")
    # Adding zero turns -0.0 into 0.0, so that the two tie.
    return math.nan if cell is None else float(cell) + 0.0


def _settings(selection: Selection) -> str:
    return f"keep: {selection.keep}" if selection.keep else f"top: {selection.top}"
