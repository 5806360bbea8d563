"""Cutting one file into pieces that can be read alone.

Each piece has a hash of its own bytes. So appending to a JSON Lines file redoes only its end, and a job can check
exactly what it reads without hashing the rest of a large file.
"""

import codecs
import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import UserError, first_line
from tokenmill.job import Frozen
from tokenmill.plan.files import Compression, Format, format_of
from tokenmill.plan.hashing import BLOCK, hash_range
from tokenmill.progress import Progress
from tokenmill.stored import digest

_BEFORE_JSON = codecs.BOM_UTF8 + b" \t\r\n"

# `encoding` and `quoted`, where a source gives them.
Dialect = Mapping[str, object]


class HubFile(Frozen):
    """A file of a Hub data set. The commit is no part of it, so one that leaves the file alone redoes nothing."""

    repo: str
    path: str
    size: int
    # The Hub's: SHA-256 for a large file, git's SHA-1 for a small one.
    hash: str


class Piece(Frozen):
    path: str
    format: Format
    compression: Compression | None = None
    # None is UTF-8.
    encoding: str | None = None
    # False where a double quote in CSV or TSV is a character like any other.
    quoted: bool | None = None
    # The bytes that `hash` covers. A parquet piece also covers the footer; a part or Hub file, its whole file.
    start: int
    end: int
    hash: str
    # Rows count from 1. In JSON Lines and CSV a row's number is its line.
    first_row: int = 1
    row_groups: tuple[int, int] | None = None
    # Parquet files may share a shard only where this, the digest of their columns, is equal.
    columns: str | None = None
    # (index, count) for a file that the split job cuts.
    part: tuple[int, int] | None = None
    # The most rows to read from the piece or, for a part, from its file.
    limit: int | None = None
    hub: HubFile | None = None

    @property
    def name(self) -> str:
        """What messages and records call the file."""
        return f"{self.hub.repo}/{self.hub.path}" if self.hub else self.path


def whole(path: str, size: int, hash_: str = "") -> Piece:
    format_, compression = format_of(path)
    return Piece(path=path, format=format_, compression=compression, start=0, end=size, hash=hash_)


def in_parts(piece: Piece, size: int, shard_size: int) -> list[Piece]:
    """Return the parts of a file that cannot be entered in the middle. A text file is one document, and stays whole."""
    if (count := -(-size // shard_size)) <= 1 or piece.format == "text":
        return [piece.model_copy(update={"part": None})]
    return [piece.model_copy(update={"part": (index, count)}) for index in range(count)]


def cut(path: str, shard_size: int, dialect: Dialect, progress: Progress | None = None) -> list[Piece]:
    size, kind = os.path.getsize(path), format_of(path)
    with open(path, "rb") as file:
        if kind == ("parquet", None):
            return list(_cut_parquet(path, file, size, shard_size, progress))
        is_plain_json = kind == ("json", None) and "encoding" not in dialect
        if is_plain_json and file.read(BLOCK).lstrip(_BEFORE_JSON).startswith(b"{"):
            return list(_cut_lines(path, file, size, shard_size, progress))
        piece = whole(path, size, hash_range(file, 0, size, progress)[0])
    return in_parts(piece.model_copy(update=dialect), size, shard_size)


def _cut_lines(path: str, file: BinaryIO, size: int, shard_size: int, progress: Progress | None) -> Iterator[Piece]:
    start, row = 0, 1
    while True:
        # A piece ends with the line that reaches the next multiple of shard_size.
        file.seek(min((start // shard_size + 1) * shard_size - 1, size))
        while (line := file.readline(BLOCK)) and not line.endswith(b"\n"):
            pass
        end = min(file.tell(), size)
        hash_, lines = hash_range(file, start, end, progress)
        yield Piece(path=path, format="jsonl", start=start, end=end, hash=hash_, first_row=row)
        if end == size:
            return
        start, row = end, row + lines


def parquet_footer(file: BinaryIO) -> bytes:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 8, 0))
    file.seek(max(size - 8 - int.from_bytes(file.read(4), "little"), 0))
    return file.read()


def open_parquet(file: BinaryIO, name: str) -> pq.ParquetFile:
    try:
        # Page by page: by default a whole row group is read at once, and one may be gigabytes.
        return pq.ParquetFile(file, buffer_size=BLOCK, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{name} is not a whole parquet file ({first_line(error)}). Copy it again.") from None


def columns_digest(schema: pa.Schema) -> str:
    marks = [(field.metadata or {}).get(b"tokenmill") for field in schema]
    return digest(str([(field.name, str(field.type), field.nullable) for field in schema] + marks))


def inner_cuts(rows: Sequence[int], sizes: Sequence[int], shard_size: int) -> list[int]:
    """Return the row groups that start a piece: one ends with the group that reaches a multiple of shard_size."""
    offsets = [0, *accumulate(sizes)]
    return [at for at in range(1, len(rows)) if rows[at] and offsets[at] // shard_size > offsets[at - 1] // shard_size]


def _cut_parquet(path: str, file: BinaryIO, size: int, shard_size: int, progress: Progress | None) -> Iterator[Piece]:
    parquet = open_parquet(file, path)
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    columns, footer = columns_digest(parquet.schema_arrow), parquet_footer(file)
    rows = [0, *accumulate(group.num_rows for group in groups)]
    inner = inner_cuts([group.num_rows for group in groups], list(map(_bytes_of, groups)), shard_size)
    edges = [0, *(_start_of(groups[at]) for at in inner), size - len(footer)]
    for (first, last), (start, end) in zip(pairwise([0, *inner, len(groups)]), pairwise(edges), strict=True):
        yield Piece(
            path=path,
            format="parquet",
            start=start,
            end=end,
            hash=hash_range(file, start, end, progress, footer)[0],
            first_row=rows[first] + 1,
            row_groups=(first, last),
            columns=columns,
        )


def _bytes_of(group: pq.RowGroupMetaData) -> int:
    return sum(group.column(index).total_compressed_size for index in range(group.num_columns))


def _start_of(group: pq.RowGroupMetaData) -> int:
    column = group.column(0)
    return column.dictionary_page_offset or column.data_page_offset


def verify(piece: Piece) -> None:
    """Fail unless the piece's bytes are the ones that were planned."""
    if piece.hub:
        # Its hash is in its path, and was checked by the job that fetched it.
        if os.path.getsize(piece.path) != piece.hub.size:
            raise UserError(f"{piece.path} changed after it was fetched. Delete its folder and run Snakemake again.")
        return
    with open(piece.path, "rb") as file:
        tail = parquet_footer(file) if piece.row_groups else b""
        grew = piece.format != "jsonl" and not piece.row_groups and file.seek(0, os.SEEK_END) != piece.end
        if grew or hash_range(file, piece.start, piece.end, tail=tail)[0] != piece.hash:
            raise UserError(f"{piece.path} changed after this run was planned. Run Snakemake again.")
