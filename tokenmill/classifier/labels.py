"""Reading labelled texts."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tokenmill.classifier.job import ClassifierJob
from tokenmill.errors import UserError
from tokenmill.plan.shards import load_list
from tokenmill.read.jsonl import values
from tokenmill.read.shard import ShardReader, texts

FEWEST = 10


@dataclass
class Labelled:
    texts: list[str]
    scores: np.ndarray
    empty: int
    repeated: int


def read_labels(job: ClassifierJob) -> Labelled:
    pairs: list[tuple[str, float]] = []
    files = []
    for shard in load_list(job.labels):
        reader, before = ShardReader(job.classifier, shard.pieces(), job.text), len(pairs)
        files += reader.origins.files
        for batch in reader.batches([job.score]):
            cells = values(batch, job.score) if job.score in batch.schema.names else [None] * len(batch)
            for text, cell in zip(texts(batch, job.text), cells, strict=True):
                if not math.isfinite(score := _number(cell)):
                    found = "has no value" if cell is None else f"holds {repr(cell)[:40]}"
                    where = reader.origins.describe(len(pairs) - before)
                    raise UserError(f"{where}: column {job.score!r} {found}, but a label must be a number.")
                pairs.append((text, score))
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


def _number(cell: object) -> float:
    try:
        return float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return math.nan
