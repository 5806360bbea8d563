"""Reading a shard in source order, a few megabytes at a time."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import UserError, first_line, suggest
from tokenmill.plan.pieces import Piece, verify
from tokenmill.read import jsonl

BATCH_ROWS = 1024
BATCH_BYTES = 8_000_000


@dataclass
class Origins:
    """Where each row of a shard comes from, as runs of [index into `files`, first row, rows]."""

    files: list[str]
    runs: list[list[int]] = field(default_factory=list)

    def add(self, file: int, row: int, count: int = 1) -> None:
        if self.runs and self.runs[-1][0] == file and sum(self.runs[-1][1:]) == row:
            self.runs[-1][2] += count
        else:
            self.runs.append([file, row, count])

    def __len__(self) -> int:
        return sum(count for _, _, count in self.runs)

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """Return for each row of the shard the index of its file and its number there."""
        files, firsts, counts = np.array(self.runs, np.int64).reshape(-1, 3).T
        return files.repeat(counts), (firsts - counts.cumsum() + counts).repeat(counts) + np.arange(counts.sum())

    def describe(self, index: int) -> str:
        file, row = (int(array[index]) for array in self.arrays())
        path = self.files[file]
        return f"{path}, {'row' if path.lower().endswith('.parquet') else 'line'} {row}"


class ShardReader:
    """Checks a shard when it is made, so that a broken line fails the job before a GPU has spent an hour on it."""

    def __init__(self, source: str, pieces: Sequence[Piece], text: str) -> None:
        self.source, self.pieces, self.text = source, pieces, text
        self.origins = Origins([piece.path for piece in pieces])
        self._verify()
        self.schema = self._survey_parquet() if pieces[0].format == "parquet" else self._survey_json()

    def _verify(self) -> None:
        for piece in self.pieces:
            if not piece.part:
                verify(piece)

    def _survey_parquet(self) -> pa.Schema:
        for index, piece in enumerate(self.pieces):
            with pq.ParquetFile(piece.path) as file:
                rows = sum(file.metadata.row_group(group).num_rows for group in _row_groups(piece))
                self.origins.add(index, piece.first_row, rows)
                # Notes by pandas or datasets would describe a table without our columns.
                schema = file.schema_arrow.remove_metadata()
        path = self.pieces[0].path
        if len(set(schema.names)) < len(schema):
            raise UserError(f"{path} has two columns of one name: {', '.join(schema.names)}. Rename one.")
        if self.text not in schema.names:
            raise UserError(f"{path} has no column {self.text!r}. {suggest(self.text, schema.names)}")
        type_ = schema.field(self.text).type
        plain = type_.value_type if pa.types.is_dictionary(type_) else type_
        if plain not in (pa.string(), pa.large_string(), pa.string_view(), pa.null()):
            raise UserError(f"{path}: column {self.text!r} holds {type_}, not text. Name the text column with `text`.")
        return schema

    def _survey_json(self) -> pa.Schema:
        schema = jsonl.infer_schema(self._checked_rows())
        return schema if len(schema) else pa.schema({self.text: pa.string()})

    def _checked_rows(self) -> Iterator[jsonl.Row]:
        for index, piece in enumerate(self.pieces):
            for number, _, row in jsonl.rows(piece, self.source):
                if self.text not in row:
                    problem = f"the row has no column {self.text!r}. {suggest(self.text, row)}"
                elif not isinstance(row[self.text], str | None):
                    problem = f"column {self.text!r} holds {repr(row[self.text])[:40]}, which is not text."
                elif not jsonl.encodable(row):
                    problem = "a string holds half of a surrogate pair (an escape from \\ud800 to \\udfff). Remove it."
                else:
                    self.origins.add(index, number)
                    yield row
                    continue
                raise UserError(f"{piece.path}, line {number}: {problem}")

    def batches(self, columns: Collection[str] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield all columns, or the text column and those of `columns` that the shard has."""
        names = [name for name in self.schema.names if columns is None or name in columns or name == self.text]
        if self.pieces[0].format == "parquet":
            for piece in self.pieces:
                yield from parquet_batches(piece.path, names, _row_groups(piece))
        else:
            yield from self._json_batches(pa.schema(map(self.schema.field, names)))
        # Scoring reads a shard over hours, and the file could change meanwhile.
        self._verify()

    def _json_batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        pending, size = [], 0
        for piece in self.pieces:
            for _, length, row in jsonl.rows(piece, self.source):
                pending.append(row)
                size += length
                if len(pending) == BATCH_ROWS or size >= BATCH_BYTES:
                    yield jsonl.to_batch(pending, schema)
                    pending, size = [], 0
        if pending:
            yield jsonl.to_batch(pending, schema)


def _row_groups(piece: Piece) -> range:
    assert piece.row_groups
    return range(*piece.row_groups)


@contextmanager
def parquet_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} cannot be read as parquet ({first_line(error)}).") from None


def parquet_batches(path: str, names: list[str], row_groups: range | None = None) -> Iterator[pa.RecordBatch]:
    with parquet_errors(path), pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups) if row_groups is None else row_groups:
            for batch in file.iter_batches(BATCH_ROWS, [group], names, use_threads=False):
                # Parquet does not ensure that its strings are UTF-8.
                batch.validate(full=True)
                yield batch.replace_schema_metadata()


def texts(batch: pa.RecordBatch, name: str) -> list[str]:
    """Return the text column, with null as the empty text."""
    return [text or "" for text in batch.column(name).to_pylist()]
