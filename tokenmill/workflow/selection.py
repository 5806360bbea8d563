"""An item of a mix as a Selection, checked against the start of its source."""

from typing import Any

from tokenmill.config import expression
from tokenmill.config.expression import Column
from tokenmill.config.schema import MixEntry
from tokenmill.errors import UserError
from tokenmill.keep.evaluate import Mismatch, condition
from tokenmill.keep.job import Selection
from tokenmill.read.cells import spellings
from tokenmill.workflow.source import PlannedSource


def _is_from_scoring(name: str) -> bool:
    while name.startswith("source_"):
        name = name.removeprefix("source_")
    return expression.is_score_column(name)


def selection_of(planned: PlannedSource, entry: MixEntry) -> Selection:
    """Depend on a classifier only where its columns are used, so that changing another one redoes nothing here."""
    source = planned.given
    selection = Selection(source=source.name, reading=planned.reading, classifiers=[], keep=entry.keep, top=entry.top)
    columns = selection.columns
    classifiers = sorted({column.classifier for column in columns if column.classifier})
    if source.score_with and any(not column.classifier and _is_from_scoring(column.name) for column in columns):
        classifiers.insert(0, entry.classifier or source.score_with[0])
    return selection.model_copy(update={"classifiers": list(dict.fromkeys(classifiers))})


def check_selection(selection: Selection, planned: PlannedSource) -> None:
    """Catch what can be caught now: a pack job that fails has already cost its old chunk, and so a new training."""
    source, columns = planned.given, selection.columns
    # Which labels a model has is known only once it is fetched; the jobs check those.
    own = {column.name for column in columns if not (source.score_with and _is_from_scoring(column.name))}
    try:
        planned.require_columns(own, added=("score", "int_score") if source.score_with else ())
    except UserError as error:
        unscored = not source.score_with and own & {"score", "int_score"}
        raise UserError(f"{error} The source has no `score_with`." if unscored else str(error)) from None
    first = planned.first_row(own)
    for name in own - {*first}:
        # It would find a `score` of the source's own, where the classifier's was surely meant.
        if source.score_with and name.lower() in ("score", "int_score", "label"):
            raise UserError(f"`keep` names {name!r}. Did you mean {name.lower()!r}?")
    if selection.keep:
        row: dict[Column, Any] = {}
        for column in columns:
            found = [column.name] if column.name in first else spellings(column.name, first)
            is_score = source.score_with and column.name in ("score", "int_score")
            row[column] = first[found[0]] if found and column.name in own else 0 if is_score else None
        try:
            condition(expression.parse(selection.keep))(row)
        except Mismatch as error:
            where = planned.pieces[0].name
            raise UserError(f"keep: {selection.keep}, tried on the first row of {where}: {error}.") from None
