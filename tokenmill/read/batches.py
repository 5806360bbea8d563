"""A piece's rows a few megabytes at a time, whatever its format."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from tokenmill.plan.files import TABLES
from tokenmill.plan.pieces import Piece
from tokenmill.read.cells import Row, spellings, to_batch, to_rows
from tokenmill.read.records import Record, records
from tokenmill.read.split import part_records
from tokenmill.read.tables import BATCH_BYTES, BATCH_ROWS, open_table


@dataclass
class Batch:
    """Rows in the form in which they were read. The other form is made only for a caller that needs it."""

    # Each row's number in its file.
    numbers: Sequence[int]
    size: int
    content: pa.RecordBatch | list[Row]
    # The file's columns, also those that were not read. None where each row has its own.
    names: list[str] | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def rows(self) -> list[Row]:
        return self.content if isinstance(self.content, list) else to_rows(self.content)

    def only(self, wanted: Collection[str] | None) -> list[Row]:
        """Return rows with at least the `wanted` columns. Others may be costly to convert, or impossible."""
        if wanted is None or isinstance(self.content, list):
            return self.rows
        names = {found: None for name in wanted for found in spellings(name, self.content.schema.names)}
        return to_rows(self.content.select(list(names)))

    def arrow(self, schema: pa.Schema) -> pa.RecordBatch:
        return to_batch(self.content, schema) if isinstance(self.content, list) else self.content


def batches(piece: Piece, wanted: Collection[str] | None = None) -> Iterator[Batch]:
    """Yield rows with at least the `wanted` columns. A part must have been located; no hash is checked."""
    if piece.format not in TABLES:
        yield from _gathered(part_records(piece) if piece.part else records(piece))
        return
    number = piece.first_row
    with open_table(piece, wanted) as (schema, tables):
        for table in tables:
            yield Batch(range(number, number + len(table)), table.nbytes, table, schema.names)
            number += len(table)


def _gathered(found: Iterable[Record]) -> Iterator[Batch]:
    numbers, size, rows = [], 0, []
    for number, length, row in found:
        numbers.append(number)
        rows.append(row)
        size += length
        if len(rows) == BATCH_ROWS or size >= BATCH_BYTES:
            yield Batch(numbers, size, rows)
            numbers, size, rows = [], 0, []
    if rows:
        yield Batch(numbers, size, rows)
