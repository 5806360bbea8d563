"""An evaluation's word n-grams, and whether a document has one of them."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.keep.words import run_hashes, word_hashes
from tokenmill.read.tables import table_errors
from tokenmill.stored import PARQUET_KEY, new_file, parquet_notes

VERSION = 1
LONG = 13
# A text with fewer than LONG words is looked for whole. With fewer than this it would turn up by chance, and matches
# only a document that is nothing else.
SHORTEST = 8


def write_ngrams(texts: Iterable[str], target: Path, made_by: str) -> Counter[int]:
    """Return how many texts gave n-grams of each length."""
    found, lengths = [np.empty(0, np.uint64)], Counter[int]()
    for words in map(word_hashes, texts):
        if length := min(len(words), LONG):
            found.append(run_hashes(words, length))
            lengths[length] += 1
    notes = {"version": VERSION, "made_by": made_by, "lengths": sorted(lengths)}
    with new_file(target) as draft:
        table = pa.table({"hash": np.unique(np.concatenate(found))}, metadata={PARQUET_KEY: json.dumps(notes)})
        pq.write_table(table, draft)
    return lengths


class Ngrams:
    def __init__(self, path: Path) -> None:
        with table_errors(path), pq.ParquetFile(path) as file:
            self._lengths = parquet_notes(file.metadata.metadata, path, VERSION)["lengths"]
            self._sorted = file.read()["hash"].to_numpy()

    def occur_in(self, words: np.ndarray) -> bool:
        runs = [run_hashes(words, length) for length in self._lengths if length >= SHORTEST or length == len(words)]
        if not runs:
            return False
        hashes = np.concatenate(runs)
        return bool((self._sorted.take(self._sorted.searchsorted(hashes), mode="clip") == hashes).any())
