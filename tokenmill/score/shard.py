"""The score job: a shard's rows, in source order, with the classifier's columns added."""

import json
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from tokenmill import hardware, layout
from tokenmill.classifier.pages import Page, tokenize
from tokenmill.errors import UserError
from tokenmill.progress import Progress, log
from tokenmill.read.shard import ShardReader, texts
from tokenmill.score.job import SCORED_VERSION, ScoreJob
from tokenmill.score.outputs import scored_schema
from tokenmill.score.prepare import load_prepared
from tokenmill.score.scorer import TOO_MANY_JOBS, Scorer
from tokenmill.stored import PARQUET_KEY, new_file

# Pages are sorted by length within a window. A GPU's larger batches need a larger one to find pages of like length.
WINDOW_ROWS = {"cpu": 1024, "cuda": 8192}
WINDOW_BYTES = 64_000_000
# The tokenizer holds all tokens of a text, also those that it cuts off, at about a hundred bytes each.
_TOKENIZE_AT_ONCE = 256

T = TypeVar("T")


def score_shard(job: ScoreJob, threads: int) -> None:
    torch.set_num_threads(threads)
    reader = ShardReader(job.source, job.shard.pieces(), job.text)
    target = layout.path(layout.SCORED, source=job.source, classifier=job.settings.classifier, shard=job.shard.name)
    with hardware.enough_memory(TOO_MANY_JOBS):
        write_scored(reader, load_prepared(job.settings, Path(job.prepared)), target, job)


def write_scored(reader: ShardReader, scorer: Scorer, target: Path, job: ScoreJob) -> None:
    schema = scored_schema(reader.schema, scorer.outputs.columns(scorer.logits([])))
    progress = Progress("scored", len(reader.origins), "pages")
    rows = tokens = cut = unscored = 0
    with new_file(target) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        for window, pages in one_ahead(_tokenized_windows(reader, scorer)):
            logits = scorer.logits(pages, progress)
            lengths = np.array([len(page.ids) for page in pages])
            if (broken := ~np.isfinite(logits).all(axis=1) & (lengths > 0)).any():
                where = reader.origins.describe(rows + int(broken.argmax()))
                raise UserError(f"{where}: {scorer.opened.name} gave a score that is not finite ({scorer.choice}).")
            writer.write_table(pa.table([*window.columns, *scorer.outputs.columns(logits).values()], schema=schema))
            rows, tokens = rows + len(pages), tokens + int(lengths.sum())
            cut, unscored = cut + sum(page.cut for page in pages), unscored + int((lengths == 0).sum())
        notes = {
            "version": SCORED_VERSION,
            "made_by": job.digest,
            "labels": scorer.outputs.labels,
            "job": json.loads(job.param),
            "text": schema.names[reader.schema.names.index(reader.text)],
            "origins": {"files": reader.origins.files, "runs": reader.origins.runs},
            "accounts": {"rows": rows, "tokens": tokens, "cut": cut, "no_tokens": unscored},
            "choice": scorer.choice.model_dump(),
            "machine": hardware.describe(scorer.device),
        }
        writer.add_key_value_metadata({PARQUET_KEY: json.dumps(notes)})
    seconds = time.monotonic() - progress.started
    log.info(f"{rows:,} pages in {seconds:.1f} s; {cut:,} were cut to {scorer.opened.max_length} tokens")


def _windows(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[list[pa.RecordBatch]]:
    window, rows, size = [], 0, 0
    for batch in batches:
        window.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
        if rows >= most_rows or size >= WINDOW_BYTES:
            yield window
            window, rows, size = [], 0, 0
    if rows:
        yield window


def _tokenized_windows(reader: ShardReader, scorer: Scorer) -> Iterator[tuple[pa.Table, list[Page]]]:
    for window in _windows(reader.batches(), WINDOW_ROWS[scorer.device.type]):
        pages = []
        for batch in window:
            for start in range(0, len(batch), _TOKENIZE_AT_ONCE):
                pages += tokenize(scorer.opened, texts(batch.slice(start, _TOKENIZE_AT_ONCE), reader.text))
        yield pa.Table.from_batches(window), pages


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item in a thread while the caller works on this one. Tokenizers and torch release the GIL."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item
