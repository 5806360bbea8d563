"""A source's documents straight from its files, here or on the Hub, with no plan, lock or job."""

import os
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from tokenmill.config.schema import Source
from tokenmill.fetch.listing import list_files, newest_commit
from tokenmill.fetch.pieces import HubFiles
from tokenmill.plan.files import find
from tokenmill.plan.pieces import Piece, whole
from tokenmill.plan.shards import File
from tokenmill.read.batches import batches
from tokenmill.read.cells import BadRow
from tokenmill.read.documents import Document, Documents, Reading, is_blank
from tokenmill.read.limit import first_rows, measure
from tokenmill.read.origins import place, refusal
from tokenmill.read.peek import unsplit
from tokenmill.read.streams import streamed

T = TypeVar("T")


class Found(NamedTuple):
    document: Document
    where: str


def list_pieces(source: Source) -> list[Piece]:
    """Return what can be read alone: files and, of parquet on the Hub, runs of row groups."""
    if source.hub:
        listing = list_files(source, newest_commit(source))
        pieces = unsplit(piece for file in HubFiles(source, listing).files() for piece in file.pieces)
        return [streamed(piece, listing.commit) for piece in pieces]
    plain = (whole(os.path.abspath(path), os.path.getsize(path)) for path in find(source.path or ()))
    files: Iterable[File] = (File(piece.end, [piece.model_copy(update=source.dialect)]) for piece in plain)
    if source.limit:
        files = first_rows(files, source.limit, source.shard_size, measure)
    return [piece for file in files for piece in file.pieces]


def documents_in(pieces: Sequence[Piece], reading: Reading) -> Iterator[Found]:
    """Yield those that are neither blank nor skipped."""
    documents = Documents(reading)
    for piece in pieces:
        for batch in batches(piece, reading.columns):
            for number, row in zip(batch.numbers, batch.rows, strict=True):
                try:
                    document = documents.of(row)
                except BadRow as error:
                    raise refusal(place(piece.name, number), error) from None
                if document is not None and not is_blank(document):
                    yield Found(document, place(piece.name, number))


def shuffled(items: Iterable[T], size: int, choose: random.Random) -> Iterator[T]:
    buffer: list[T] = []
    for item in items:
        buffer.append(item)
        if len(buffer) > size:
            at = choose.randrange(len(buffer))
            buffer[at], buffer[-1] = buffer[-1], buffer[at]
            yield buffer.pop()
    choose.shuffle(buffer)
    yield from buffer
