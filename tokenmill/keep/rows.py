"""A shard's rows as selection sees them: from its scored files, or from the source when no score is used."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import layout
from tokenmill.config.expression import Column
from tokenmill.errors import UserError
from tokenmill.keep.job import Selection
from tokenmill.plan.shards import ShardRef
from tokenmill.read.jsonl import values
from tokenmill.read.shard import Origins, ShardReader, parquet_batches, parquet_errors
from tokenmill.score.job import SCORED_VERSION
from tokenmill.stored import parquet_notes


class Rows:
    def __init__(self, selection: Selection, shard: ShardRef) -> None:
        self._scored = {
            name: layout.path(layout.SCORED, source=selection.source, classifier=name, shard=shard.name)
            for name in selection.classifiers
        }
        footers = {name: _footer(path, shard) for name, path in self._scored.items()}
        # The values that each `label` column can have.
        self.labels = {Column("label", name): notes["labels"] for name, (_, notes) in footers.items()}
        self._reader: ShardReader | None = None
        if footers:
            self._names, default = footers[selection.classifiers[0]]
            self.origins, self.text = Origins(**default["origins"]), default["text"]
            self.labels[Column("label")] = default["labels"]
        else:
            self._reader = ShardReader(selection.source, shard.pieces(), selection.text)
            self.origins, self.text, self._names = self._reader.origins, selection.text, self._reader.schema.names
        # Every column that `keep` could name in this shard.
        self.columns = {Column(name) for name in self._names}
        self.columns |= {Column(name, classifier) for classifier, (names, _) in footers.items() for name in names}

    def batches(self, wanted: Collection[Column]) -> Iterator[tuple[int, dict[Column, list[Any]]]]:
        """Yield a number of rows and their cells by column. A column that this shard lacks is null."""
        present = self.columns & set(wanted)
        names = sorted(column.name for column in present if not column.classifier) or self._names[-1:]
        # A classifier's own columns are small enough to hold whole.
        held = {c: pq.read_table(self._scored[c.classifier], columns=[c.name])[0] for c in present if c.classifier}
        start = 0
        for batch in self._source_batches(names):
            cells = {column: [None] * len(batch) for column in wanted}
            for column in present:
                if column in held:
                    cells[column] = held[column].slice(start, len(batch)).to_pylist()
                else:
                    cells[column] = values(batch, column.name)
            yield len(batch), cells
            start += len(batch)

    def _source_batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        if self._reader:
            return self._reader.batches(names)
        return parquet_batches(str(next(iter(self._scored.values()))), names)


def _footer(path: Path, shard: ShardRef) -> tuple[list[str], dict[str, Any]]:
    with parquet_errors(path), pq.ParquetFile(path) as file:
        names, notes = file.schema_arrow.names, parquet_notes(file.metadata.metadata, path, SCORED_VERSION)
    if notes["job"]["shard"]["fingerprint"] != shard.fingerprint:
        raise UserError(f"{path} was scored from other content than its shard now has. Delete it and run again.")
    return names, notes
