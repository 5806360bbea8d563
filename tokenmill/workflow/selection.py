"""An item of a mix as a Selection, checked against the start of its source."""

from typing import Any

from tokenmill.config import expression
from tokenmill.config.expression import Column
from tokenmill.config.schema import MixEntry, Source
from tokenmill.errors import UserError
from tokenmill.keep.evaluate import Mismatch, condition
from tokenmill.keep.job import Selection
from tokenmill.keep.select import columns_used
from tokenmill.plan.pieces import Piece
from tokenmill.read.peek import first_row, require_columns


def _is_from_scoring(name: str) -> bool:
    while name.startswith("source_"):
        name = name.removeprefix("source_")
    return expression.is_score_column(name)


def selection_of(source: Source, entry: MixEntry) -> Selection:
    """Depend on a classifier only where its columns are used, so that changing another one redoes nothing here."""
    selection = Selection(source=source.name, text=source.text, classifiers=[], keep=entry.keep, top=entry.top)
    columns = columns_used(selection)
    classifiers = sorted({column.classifier for column in columns if column.classifier})
    if source.score_with and any(not column.classifier and _is_from_scoring(column.name) for column in columns):
        classifiers.insert(0, entry.classifier or source.score_with[0])
    return selection.model_copy(update={"classifiers": list(dict.fromkeys(classifiers))})


def check_selection(selection: Selection, source: Source, pieces: list[Piece]) -> None:
    """Catch what can be caught now: a pack job that fails has already cost its old chunk, and so a new training."""
    columns = columns_used(selection)
    # Which labels a model has is known only once it is fetched; the jobs check those.
    own = {column.name for column in columns if not (source.score_with and _is_from_scoring(column.name))}
    try:
        require_columns(pieces, own, added=("score", "int_score") if source.score_with else ())
    except UserError as error:
        unscored = not source.score_with and own & {"score", "int_score"}
        raise UserError(f"{error} The source has no `score_with`." if unscored else str(error)) from None
    if selection.keep:
        cells = {source.text: ""} | first_row(pieces, own - {source.text})
        row: dict[Column, Any] = {
            column: cells.get(column.name, 0 if column.name in ("score", "int_score") and source.score_with else None)
            for column in columns
        }
        try:
            condition(expression.parse(selection.keep))(row)
        except Mismatch as error:
            raise UserError(f"keep: {selection.keep}, tried on the first row of {pieces[0].path}: {error}.") from None
