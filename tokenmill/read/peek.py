"""A look at the start of a source, which needs no split job and checks no hash."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from tokenmill.errors import UserError, suggest
from tokenmill.plan.files import TABLES
from tokenmill.plan.pieces import Piece
from tokenmill.read.batches import batches
from tokenmill.read.cells import BadRow, Row, spelling
from tokenmill.read.records import records
from tokenmill.read.tables import open_table

# Keys may vary between rows, so only a whole source proves that a column is absent. Past this much, the jobs decide.
LOOK_AT_BYTES = 64_000_000
_FOOTER_BYTES = 100_000


def unsplit(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Yield a file that has parts once, as a whole."""
    for piece in pieces:
        if not piece.part or piece.part[0] == 0:
            yield piece.model_copy(update={"part": None})


def _names(pieces: Sequence[Piece]) -> Iterator[tuple[Collection[str], int]]:
    """Yield the column names of row after row, each with the bytes that it took to learn them."""
    for piece in unsplit(pieces):
        if piece.format not in TABLES:
            yield from ((row, length) for _, length, row in records(piece))
        elif piece.first_row == 1:
            with open_table(piece) as (schema, _):
                yield schema.names, piece.end if piece.compression else _FOOTER_BYTES


def _absent(wanted: Iterable[str], names: Collection[str]) -> list[str]:
    try:
        return [name for name in wanted if spelling(name, names) is None]
    except BadRow as error:
        raise UserError(f"{error}.") from None


def require_columns(pieces: Sequence[Piece], wanted: Collection[str], added: Collection[str] = ()) -> None:
    """Catch a misspelt column before any job starts. `added` are further names that the user may have meant."""
    seen: set[str] = set()
    spent, absent = 0, list(wanted)
    for names, cost in _names(pieces):
        seen.update(names)
        spent += cost
        if not (absent := _absent(absent, names)) or spent > LOOK_AT_BYTES:
            return
    files = pieces[0].name + ("" if pieces[0].name == pieces[-1].name else f" ... {pieces[-1].name}")
    if not spent:
        raise UserError(f"there are no rows in {files}.")
    require_among(seen, absent, added, files)


def require_among(names: Collection[str], wanted: Collection[str], added: Collection[str], files: str) -> None:
    if absent := sorted(_absent(wanted, names)):
        hints = dict.fromkeys(suggest(name, {*names, *added}) for name in absent)
        if "text" in absent and (chats := {"messages", "conversations"}.intersection(names)):
            hints[f"For conversations, say `messages: {min(chats)}`."] = None
        raise UserError(f"no row of {files} has a column {' or '.join(map(repr, absent))}. {' '.join(hints)}")


def first_row(pieces: Sequence[Piece], wanted: Collection[str]) -> Row:
    """Return the first file's first row, with those of the `wanted` columns that it has."""
    first = pieces[0].model_copy(update={"part": None, "limit": 1})
    return next((batch.rows[0] for batch in batches(first, wanted)), {})
