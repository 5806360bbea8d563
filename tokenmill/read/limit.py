"""`limit`: the pieces that hold a source's first rows."""

from collections.abc import Callable, Iterable, Iterator

from tokenmill.plan.pieces import Piece, in_parts
from tokenmill.plan.shards import File
from tokenmill.read.batches import batches

# Given a piece and the rows still wanted: how many of them it has, and their size.
Measure = Callable[[Piece, int], tuple[int, int]]


def measure(piece: Piece, most: int) -> tuple[int, int]:
    rows = size = 0
    for batch in batches(piece.model_copy(update={"part": None, "limit": most}), None if piece.part else ()):
        rows, size = rows + len(batch), size + batch.size
    return rows, size


def first_rows(files: Iterable[File], limit: int, shard_size: int, measured: Measure) -> Iterator[File]:
    """Stop at the piece that holds the last wanted row, without asking `files` for any after it."""
    for size, pieces in files:
        for at, piece in enumerate(pieces[:1] if pieces[0].part else pieces):
            rows, text = measured(piece, limit)
            if rows >= limit:
                last = piece.model_copy(update={"limit": limit})
                yield File(size, in_parts(last, min(size, text), shard_size) if piece.part else [*pieces[:at], last])
                return
            limit -= rows
        yield File(size, pieces)
