"""The pack job: a shard's kept documents end to end, each followed by EOS, in a training and a validation chunk."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import xxhash

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.keep.rows import Rows
from tokenmill.keep.select import Dropped, apply_keep
from tokenmill.keep.top import load_cut
from tokenmill.pack.chunk import ChunkWriter
from tokenmill.pack.job import PackJob
from tokenmill.pack.record import Record
from tokenmill.pack.tokenizer import Tokenizer
from tokenmill.progress import Progress, log
from tokenmill.stored import new_file


def split_of(text: str, validation: float) -> str:
    """Choose by content, so that copies of a text never lie on both sides, and a text stays put when shards change."""
    return "val" if xxhash.xxh3_64_intdigest(text.encode()) < validation * 2**64 else "train"


def pack_shard(job: PackJob) -> None:
    settings = job.settings
    # Until the index job has run again, the old index would describe these chunks wrongly, or name deleted ones.
    for split in layout.SPLITS:
        layout.path(layout.INDEX, dataset=settings.dataset, split=split).unlink(missing_ok=True)
    tokenizer = Tokenizer(settings.tokenizer.open(), str(settings.tokenizer))
    rows = Rows(job.selection, job.shard)
    names = {"dataset": settings.dataset, "source": job.selection.source, "shard": job.shard.name}
    eos = np.array([tokenizer.eos_id], tokenizer.dtype)
    unknown = dict.fromkeys(layout.SPLITS, 0)
    with ExitStack() as drafts:
        chunks, records = {}, {split: Record() for split in layout.SPLITS}
        for split in layout.SPLITS:
            draft = drafts.enter_context(new_file(layout.path(layout.CHUNK, split=split, **names)))
            chunks[split] = ChunkWriter(drafts.enter_context(draft.open("wb")), tokenizer.dtype)
        for index, text, ids in _documents(job, rows, tokenizer, records["train"]):
            split = split_of(text, settings.validation)
            records[split].add_document(index, chunks[split].tokens, len(ids) + 1)
            unknown[split] += tokenizer.count_unknown(ids)
            chunks[split].append(np.concatenate([ids, eos]))
        notes = {}
        for split, chunk in chunks.items():
            # litdata silently drops a partial last block.
            filling = -chunk.tokens % settings.block
            chunk.append(eos.repeat(filling))
            notes[split] = records[split].write(
                drafts.enter_context(new_file(layout.path(layout.RECORD, split=split, **names))),
                rows.origins,
                {
                    "made_by": job.digest,
                    "unknown": unknown[split],
                    "filling": filling,
                    "block": settings.block,
                    "hash": chunk.finish(),
                    "shard_rows": len(rows.origins),
                    "columns": sorted(map(str, rows.columns)),
                },
            )
    kept, tokens = (sum(notes[split][key] for split in layout.SPLITS) for key in ("documents", "tokens"))
    log.info(f"kept {kept:,} of {len(rows.origins):,} rows, {tokens:,} tokens")


def _documents(job: PackJob, rows: Rows, tokenizer: Tokenizer, record: Record) -> Iterator[tuple[int, str, np.ndarray]]:
    """Yield the index, text and ids of each kept row, and note the others in `record`."""
    cut = load_cut(job.settings.dataset, job.selection.source) if job.selection.top else None
    progress = Progress("packed", len(rows.origins), "rows")
    for verdicts in apply_keep(rows, job.selection, with_text=True):
        kept = {}
        judged = zip(verdicts.texts, verdicts.scores, verdicts.dropped, strict=True)
        for index, (text, score, dropped) in enumerate(judged, verdicts.start):
            if not text.strip():
                dropped = Dropped.EMPTY
            elif not dropped and cut and not cut.admits(score, job.position or 0, index):
                dropped = Dropped.TOP
            if dropped:
                record.add_dropped(index, dropped)
            else:
                kept[index] = text
        for (index, text), ids in zip(kept.items(), tokenizer.encode(list(kept.values())), strict=True):
            if tokenizer.eos_id in ids:
                raise UserError(
                    f"{rows.origins.describe(index)}: {tokenizer.name} reads part of this text as its end-of-text "
                    f"token. Drop such rows with `keep: {tokenizer.eos!r} not in {rows.text}`, or change tokenizer."
                )
            if len(ids):
                yield index, text, ids
            else:
                record.add_dropped(index, Dropped.EMPTY)
        progress.advance(len(verdicts.texts))
