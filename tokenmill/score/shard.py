"""The score job: a shard's rows, in source order, with the classifier's columns added."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from tokenmill import hardware, layout
from tokenmill.classifier.pages import Page, tokenize
from tokenmill.errors import UserError
from tokenmill.progress import Progress, log
from tokenmill.read.ahead import one_ahead
from tokenmill.read.cells import with_columns
from tokenmill.read.documents import Documents, text_of
from tokenmill.read.shard import ShardReader
from tokenmill.score.job import SCORED_VERSION, ScoreJob
from tokenmill.score.prepare import load_prepared
from tokenmill.score.scorer import TOO_MANY_JOBS, Scorer
from tokenmill.stored import PARQUET_KEY, new_file

# Pages are sorted by length within a window. A GPU's larger batches need a larger one to find pages of like length.
WINDOW_ROWS = {"cpu": 1024, "cuda": 8192}
WINDOW_BYTES = 64_000_000
# The tokenizer holds all tokens of a text, also those that it cuts off, at about a hundred bytes each.
_TOKENIZE_AT_ONCE = 256


def score_shard(job: ScoreJob, threads: int) -> None:
    torch.set_num_threads(threads)
    reader = ShardReader(job.source, job.shard.pieces())
    target = layout.path(layout.SCORED, source=job.source, classifier=job.settings.classifier, shard=job.shard.name)
    with hardware.enough_memory(TOO_MANY_JOBS):
        write_scored(reader, load_prepared(job.settings, Path(job.prepared)), target, job)


def write_scored(reader: ShardReader, scorer: Scorer, target: Path, job: ScoreJob) -> None:
    documents = Documents(job.reading)
    source = reader.check(documents)
    schema = with_columns(source, pa.table(scorer.outputs.columns(scorer.logits([]))).schema)
    progress = Progress("scored", len(reader.origins), "pages")
    rows = tokens = cut = unscored = 0
    with new_file(target) as draft, pq.ParquetWriter(draft, schema, compression="zstd") as writer:
        for window, pages in one_ahead(_tokenized_windows(reader, source, documents, scorer)):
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
            "source_columns": source.names,
            "origins": reader.origins.as_json(),
            "accounts": {"rows": rows, "tokens": tokens, "cut": cut, "no_tokens": unscored},
            "choice": scorer.choice.model_dump(),
            "machine": hardware.describe(scorer.device),
        }
        writer.add_key_value_metadata({PARQUET_KEY: json.dumps(notes)})
    seconds = time.monotonic() - progress.started
    log.info(f"{rows:,} pages in {seconds:.1f} s; {cut:,} were cut to {scorer.opened.max_length} tokens")


def _tokenized_windows(
    reader: ShardReader, schema: pa.Schema, documents: Documents, scorer: Scorer
) -> Iterator[tuple[pa.Table, list[Page]]]:
    window, pages, size = [], [], 0
    for start, batch in reader.batches():
        texts = list(map(text_of, reader.documents(start, batch, documents)))
        for at in range(0, len(texts), _TOKENIZE_AT_ONCE):
            pages += tokenize(scorer.opened, texts[at : at + _TOKENIZE_AT_ONCE])
        window.append(batch.arrow(schema))
        size += batch.size
        if len(pages) >= WINDOW_ROWS[scorer.device.type] or size >= WINDOW_BYTES:
            yield pa.Table.from_batches(window), pages
            window, pages, size = [], [], 0
    if pages:
        yield pa.Table.from_batches(window), pages
