"""The record beside a chunk: where each document lies in it, where it came from, and why other rows are not there."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.read.shard import Origins, parquet_errors
from tokenmill.stored import PARQUET_KEY, parquet_notes

VERSION = 1

SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "row": pa.int64(),
        # The document's span in the chunk, its EOS included. Null for a dropped row.
        "start": pa.int64(),
        "tokens": pa.int64(),
        "dropped": pa.string(),
    }
)


class Record:
    def __init__(self) -> None:
        self._entries: list[tuple[int, int | None, int | None, str | None]] = []

    def add_document(self, index: int, start: int, tokens: int) -> None:
        self._entries.append((index, start, tokens, None))

    def add_dropped(self, index: int, reason: str) -> None:
        self._entries.append((index, None, None, str(reason)))

    def write(self, path: Path, origins: Origins, notes: dict[str, Any]) -> dict[str, Any]:
        """Write the record, and return its notes with the accounts added."""
        entries = sorted(self._entries, key=lambda entry: entry[0])
        indexes, starts, lengths, reasons = ([entry[field] for entry in entries] for field in range(4))
        files, rows = (array[np.array(indexes, np.int64)] for array in origins.arrays())
        notes = {
            "version": VERSION,
            "documents": reasons.count(None),
            "tokens": sum(entry[2] or 0 for entry in entries),
            "dropped": dict(sorted(Counter(filter(None, reasons)).items())),
            **notes,
        }
        schema = SCHEMA.with_metadata({PARQUET_KEY: json.dumps(notes)})
        table = pa.table([pa.array(origins.files).take(files), rows, starts, lengths, reasons], schema=schema)
        pq.write_table(table, path, compression="zstd")
        return notes


def read_notes(path: Path) -> dict[str, Any]:
    with parquet_errors(path):
        return parquet_notes(pq.read_metadata(path).metadata, path, VERSION)
