"""A row's scores by every classifier, also by those that its dataset does not select by."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from tokenmill import layout
from tokenmill.pack.record import read_notes
from tokenmill.read.origins import Origins
from tokenmill.read.tables import table_errors
from tokenmill.score.job import SCORED_VERSION
from tokenmill.stored import parquet_notes


class ShardScores:
    """Only those scored files count that were made from the very content that a chunk was packed from."""

    def __init__(self, record: Path) -> None:
        (source, _, shard), fingerprint = record.stem.rpartition("."), read_notes(record)["fingerprint"]
        self._columns = {}
        for path in sorted(Path().glob(layout.SCORED.format(source=source, classifier="*", shard=shard))):
            with table_errors(path), pq.ParquetFile(path) as scored:
                notes = parquet_notes(scored.metadata.metadata, path, SCORED_VERSION)
                if notes["job"]["shard"]["fingerprint"] == fingerprint:
                    self._columns[path.parent.name] = scored.read(["score"])[0]
                    origins = Origins(**notes["origins"])
                    self._names, (self._files, self._rows) = origins.files, origins.arrays()

    def of(self, file: str, row: int) -> dict[str, float | None]:
        if not self._columns:
            return {}
        (index,) = np.flatnonzero((self._files == self._names.index(file)) & (self._rows == row))
        return {classifier: column[int(index)].as_py() for classifier, column in self._columns.items()}
