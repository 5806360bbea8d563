"""Reading labelled texts."""

import math
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tokenmill.classifier.job import ClassifierJob
from tokenmill.errors import UserError
from tokenmill.plan.shards import load_list
from tokenmill.read.cells import BadRow, Row, cell
from tokenmill.read.documents import Documents, Reading, text_of
from tokenmill.read.shard import ShardReader

FEWEST = 10


@dataclass
class Labelled:
    texts: list[str]
    scores: np.ndarray
    empty: int
    repeated: int


def read_labels(job: ClassifierJob) -> Labelled:
    pairs: list[tuple[str, float]] = []
    files, documents = [], Documents(Reading(text=job.text))
    for shard in load_list(job.labels):
        reader = ShardReader(job.classifier, shard.pieces())
        files += reader.origins.files
        for start, batch in reader.batches([job.text, job.score]):
            texts = map(text_of, reader.documents(start, batch, documents))
            for index, (text, row) in enumerate(zip(texts, batch.rows, strict=True), start):
                with reader.origins.naming(index):
                    pairs.append((text, _label(row, job.score)))
    # Copies of a text become one, with their mean label: left out one at a time, they would give each other away.
    by_text = defaultdict(list)
    for text, score in pairs:
        if text.strip():
            by_text[text].append(score)
    kept = [(text, sum(scores) / len(scores)) for text, scores in by_text.items()]
    with_text = sum(map(len, by_text.values()))
    where = files[0] + (" and the other labelled files" if len(files) > 1 else "")
    if len(kept) < FEWEST:
        raise UserError(f"{where}: {len(kept)} labelled texts are too few. Give {FEWEST} at least, better thousands.")
    if len({score for _, score in kept}) == 1:
        raise UserError(f"{where}: every label is {kept[0][1]:g}, so there is nothing to learn.")
    means = np.array([score for _, score in kept])
    return Labelled(list(by_text), means, empty=len(pairs) - with_text, repeated=with_text - len(kept))


def _label(row: Row, column: str) -> float:
    given = cell(row, column, required=False)
    with suppress(TypeError, ValueError):
        if math.isfinite(score := float(given)):
            return score
    found = "has no value" if given is None else f"holds {repr(given)[:40]}"
    raise BadRow(f"column {column!r} {found}, but a label must be a number")
