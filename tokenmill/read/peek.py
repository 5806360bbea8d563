"""A look at the start of a source, which needs no split job and checks no hash."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow.parquet as pq

from tokenmill.errors import UserError, suggest
from tokenmill.plan.pieces import Piece
from tokenmill.read import jsonl
from tokenmill.read.shard import parquet_batches

# Keys may vary between rows, so only a whole source proves that a column is absent. Past this much, the jobs decide.
LOOK_AT_BYTES = 64_000_000
_FOOTER_BYTES = 100_000


def _unsplit(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Yield each parquet and gzip file once, by its first piece."""
    for piece in pieces:
        if (piece.part or piece.row_groups or (0,))[0] == 0:
            yield piece.model_copy(update={"part": None})


def _names(pieces: Sequence[Piece]) -> Iterator[tuple[Collection[str], int]]:
    """Yield the column names of row after row, each with the bytes that it took to learn them."""
    for piece in _unsplit(pieces):
        if piece.format == "parquet":
            yield pq.read_schema(piece.path).names, _FOOTER_BYTES
        else:
            yield from ((row, length) for _, length, row in jsonl.rows(piece, ""))


def require_columns(pieces: Sequence[Piece], wanted: Collection[str], added: Collection[str] = ()) -> None:
    """Catch a misspelt column before any job starts. `added` are further names that the user may have meant."""
    seen: set[str] = set()
    spent = 0
    for names, cost in _names(pieces):
        seen.update(names)
        spent += cost
        if seen.issuperset(wanted) or spent > LOOK_AT_BYTES:
            return
    files = pieces[0].path + ("" if pieces[0].path == pieces[-1].path else f" ... {pieces[-1].path}")
    if not seen:
        raise UserError(f"there are no rows in {files}.")
    absent = sorted({*wanted} - seen)
    hints = dict.fromkeys(suggest(name, {*seen, *added}) for name in absent)
    raise UserError(f"no row of {files} has a column {' or '.join(map(repr, absent))}. {' '.join(hints)}")


def first_texts(pieces: Sequence[Piece], column: str, count: int) -> list[str]:
    """Return the first texts that are not blank. What is wrong with the other rows is left to their shard's job."""

    def cells() -> Iterator[object]:
        for piece in _unsplit(pieces):
            if piece.format != "parquet":
                yield from (row.get(column) for _, _, row in jsonl.rows(piece, "") if jsonl.encodable(row))
            elif column in pq.read_schema(piece.path).names:
                for batch in parquet_batches(piece.path, [column]):
                    yield from batch.column(column).to_pylist()

    return list(islice((cell for cell in cells() if isinstance(cell, str) and cell.strip()), count))


def first_row(pieces: Sequence[Piece], names: Collection[str]) -> dict[str, Any]:
    """Return those of the named cells that the first file's first row has."""
    (piece,) = _unsplit(pieces[:1])
    if piece.format != "parquet":
        row: jsonl.Row = next((row for _, _, row in jsonl.rows(piece, "")), {})
        return {name: row[name] for name in names if name in row}
    present = [name for name in pq.read_schema(piece.path).names if name in names]
    for batch in parquet_batches(piece.path, present) if present else ():
        return {name: jsonl.values(batch, name)[0] for name in present}
    return {}
