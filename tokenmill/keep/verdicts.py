"""What `keep` says of each row of a shard."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokenmill.config import expression
from tokenmill.config.expression import SCREENED_OUT, Column
from tokenmill.errors import UserError, suggest
from tokenmill.keep.accounts import Dropped
from tokenmill.keep.evaluate import Mismatch, condition, typed
from tokenmill.keep.job import SCORE, Selection
from tokenmill.keep.rows import Rows
from tokenmill.read.cells import Row


@dataclass
class Verdicts:
    """For some consecutive rows: their scores, and what dropped each."""

    # The index in the shard of the first of them.
    start: int
    rows: list[Row]
    # NaN for a row without one, and for all if the selection does not go by score.
    scores: list[float]
    dropped: list[Dropped | None]


def apply_keep(rows: Rows, selection: Selection) -> Iterator[Verdicts]:
    """Judge rows by `keep`, and drop those that `top` cannot rank. It ranks last those that a screen skipped."""
    tree = expression.parse(selection.keep or "True")
    for column, label in expression.texts_compared(tree):
        # `label != "negative"` would quietly keep everything if the model spells it NEGATIVE.
        if (labels := rows.labels.get(column)) and label not in labels:
            raise UserError(f"{_settings(selection)}: the classifier has no label {label!r}. {suggest(label, labels)}")
    passes = condition(tree)
    flags = [Column(SCREENED_OUT, classifier) for classifier in selection.screens or ()]
    ranks_last = None if selection.top_floor is None else Column(SCREENED_OUT, selection.classifiers[0])
    for start, found, cells in rows.batches({*selection.columns, *flags, *[SCORE] * selection.goes_by_score}):
        verdicts = Verdicts(start, found, [], [])
        for index, row in enumerate(cells, start):
            try:
                result = passes(row)
                score = _rank(typed(row[SCORE], 0)) if result and selection.top else number(row.get(SCORE))
            except Mismatch as error:
                raise UserError(f"{rows.origins.describe(index)}: {_settings(selection)}: {error}.") from None
            score = -math.inf if ranks_last and row[ranks_last] else score
            verdicts.scores.append(score)
            if result is None or (result and selection.top and math.isnan(score)):
                verdicts.dropped.append(Dropped.SCREEN if any(row[flag] for flag in flags) else Dropped.NULL)
            else:
                verdicts.dropped.append(None if result else Dropped.KEEP)
        yield verdicts


def number(cell: Any) -> float:
    """Return NaN for what is none. It is for scores that are only shown."""
    try:
        return math.nan if cell is None else float(cell)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _rank(cell: Any) -> float:
    if isinstance(cell, str | list | dict):
        raise Mismatch(f"`top` ranks by `score`, which here is {repr(cell)[:40]} and not a number")
    # Adding zero turns -0.0 into 0.0, so that the two tie.
    return math.nan if cell is None else float(cell) + 0.0


def _settings(selection: Selection) -> str:
    return f"keep: {selection.keep}" if selection.keep else f"top: {selection.top}"
