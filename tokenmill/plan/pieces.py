"""Cutting one file into pieces that can be read alone.

Each piece has a hash of its own bytes. So appending to a JSON Lines file redoes only its end, and a job can check
exactly what it reads without hashing the rest of a large file.
"""

import os
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import UserError, first_line
from tokenmill.job import Frozen
from tokenmill.plan.files import Format, format_of
from tokenmill.plan.hashing import hash_range
from tokenmill.progress import Progress
from tokenmill.stored import digest


class Piece(Frozen):
    path: str
    format: Format
    # The bytes that `hash` covers. A parquet piece also covers the footer, and a part covers its whole file.
    start: int
    end: int
    hash: str
    # Rows count from 1. In JSON Lines a row's number is its line.
    first_row: int = 1
    row_groups: tuple[int, int] | None = None
    # Parquet files may share a shard only where this, the digest of their columns, is equal.
    columns: str | None = None
    # (index, count) for a gzip file that the split job cuts.
    part: tuple[int, int] | None = None


def cut(path: str, shard_size: int, progress: Progress | None = None) -> list[Piece]:
    size, format_ = os.path.getsize(path), format_of(path)
    with open(path, "rb") as file:
        if format_ == "parquet":
            return list(_cut_parquet(path, file, size, shard_size, progress))
        if format_ == "jsonl":
            return list(_cut_lines(path, file, size, shard_size, progress))
        whole = Piece(path=path, format=format_, start=0, end=size, hash=hash_range(file, 0, size, progress)[0])
    count = -(-size // shard_size)
    return [whole.model_copy(update={"part": (index, count)}) for index in range(count)] if count > 1 else [whole]


def _cut_lines(path: str, file: BinaryIO, size: int, shard_size: int, progress: Progress | None) -> Iterator[Piece]:
    start, row = 0, 1
    while True:
        # A piece ends with the line that reaches the next multiple of shard_size.
        file.seek(min((start // shard_size + 1) * shard_size - 1, size))
        file.readline()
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


def _cut_parquet(path: str, file: BinaryIO, size: int, shard_size: int, progress: Progress | None) -> Iterator[Piece]:
    try:
        parquet = pq.ParquetFile(file)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole parquet file ({first_line(error)}). Copy it again.") from None
    groups = [parquet.metadata.row_group(index) for index in range(parquet.num_row_groups)]
    columns = digest(str([(field.name, str(field.type), field.nullable) for field in parquet.schema_arrow]))
    footer = parquet_footer(file)
    rows = [0, *accumulate(group.num_rows for group in groups)]
    offsets = [0, *accumulate(_bytes_of(group) for group in groups)]
    # A piece ends with the row group that reaches the next multiple of shard_size.
    inner = [at for at in range(1, len(groups)) if offsets[at] // shard_size > offsets[at - 1] // shard_size]
    inner = [at for at in inner if groups[at].num_rows]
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
    with open(piece.path, "rb") as file:
        tail = parquet_footer(file) if piece.format == "parquet" else b""
        grew = piece.format == "jsonl.gz" and file.seek(0, os.SEEK_END) != piece.end
        if grew or hash_range(file, piece.start, piece.end, tail=tail)[0] != piece.hash:
            raise UserError(f"{piece.path} changed after this run was planned. Run Snakemake again.")
