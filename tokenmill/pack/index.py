"""The index job: litdata's index.json for each split, the dataset's accounts, and a copy of its tokenizer."""

from collections import Counter
from pathlib import Path

from tokenmill import layout
from tokenmill.errors import UserError, suggest
from tokenmill.keep.job import Selection
from tokenmill.keep.select import columns_used
from tokenmill.pack import chunk, record
from tokenmill.pack.job import IndexJob, Ingredient
from tokenmill.pack.manifest import Accounts, Chunk, Manifest
from tokenmill.pack.tokenizer import Tokenizer
from tokenmill.plan.retire import move_out, unplanned
from tokenmill.plan.shards import load_list
from tokenmill.progress import Progress, log
from tokenmill.stored import digest, new_folder, write_json


def write_index(job: IndexJob) -> None:
    settings, dataset = job.settings, job.settings.dataset
    tokenizer = Tokenizer(settings.tokenizer.open(), str(settings.tokenizer))
    chunks: dict[str, list[Chunk]] = {split: [] for split in layout.SPLITS}
    sources = {entry.selection.source: _add_source(job, entry, tokenizer, chunks) for entry in job.mix}
    _check_not_empty(job, sources)
    stale = []
    for split, listed in chunks.items():
        target = layout.path(layout.INDEX, dataset=dataset, split=split)
        planned = {name for c in listed for name in (c.file, Path(c.file).with_suffix(".parquet").name)}
        stale += unplanned(target.parent, planned | {target.name})
        content = digest(" ".join(f"{c.file}:{c.hash}" for c in listed))
        write_json(target, chunk.index([(c.file, c.blocks * settings.block) for c in listed], tokenizer.dtype, content))
    move_out(stale)
    with new_folder(layout.path(layout.TOKENIZER, dataset=dataset)) as folder:
        tokenizer.save(folder)
    manifest = Manifest(
        made_by=job.digest,
        sequence_length=settings.sequence_length,
        dtype=tokenizer.dtype.name,
        vocab_size=tokenizer.vocab_size,
        eos_id=tokenizer.eos_id,
        sources=sources,
        chunks=chunks,
    )
    write_json(layout.path(layout.MANIFEST, dataset=dataset), manifest.model_dump())
    for source, accounts in sources.items():
        log.info(f"{'' if any(accounts.documents.values()) else 'warning: '}{source}: {accounts}")
    if settings.validation and not any(accounts.documents["val"] for accounts in sources.values()):
        log.warning(f"warning: `validation: {settings.validation}` chose no document. Raise it for a validation loss.")


def _add_source(job: IndexJob, entry: Ingredient, tokenizer: Tokenizer, chunks: dict[str, list[Chunk]]) -> Accounts:
    """Append a source's chunks to `chunks`, and return its accounts."""
    source, shards, rows = entry.selection.source, load_list(entry.shards), 0
    totals = {key: dict.fromkeys(layout.SPLITS, 0) for key in ("documents", "tokens", "filling", "unknown")}
    dropped: Counter[str] = Counter()
    columns: set[str] = set()
    progress = Progress(f"{source}:", len(shards), "shards")
    for shard in shards:
        for split in layout.SPLITS:
            names = {"dataset": job.settings.dataset, "split": split, "source": source, "shard": shard.name}
            path, notes = layout.path(layout.CHUNK, **names), record.read_notes(layout.path(layout.RECORD, **names))
            stored = notes["tokens"] + notes["filling"]
            if notes["block"] != job.settings.block or path.stat().st_size != chunk.size_of(stored, tokenizer.dtype):
                raise UserError(f"{path} does not match its record or the dataset's settings. Delete it and run again.")
            blocks = stored // job.settings.block
            chunks[split].append(
                Chunk(file=path.name, source=source, blocks=blocks, filling=notes["filling"], hash=notes["hash"])
            )
            for key, total in totals.items():
                total[split] += notes[key]
            dropped.update(notes["dropped"])
        rows += notes["shard_rows"]
        columns.update(notes["columns"])
        progress.advance(1)
    _check_columns(job.settings.dataset, entry.selection, columns)
    accounted = dropped.total() + sum(totals["documents"].values())
    assert accounted == rows, f"source {source} has {rows} rows, but its records account for {accounted}"
    return Accounts(rows=rows, dropped=dict(sorted(dropped.items())), **totals)


def _check_columns(dataset: str, selection: Selection, found: set[str]) -> None:
    """One shard may lack a column, which is then null there. Only here can a misspelt one be told from a rare one."""
    if absent := {str(column) for column in columns_used(selection)} - found:
        name = min(absent)
        raise UserError(
            f"datasets[{dataset}].mix[{selection.source}]: no row has a column {name!r}. {suggest(name, found)}"
        )


def _check_not_empty(job: IndexJob, sources: dict[str, Accounts]) -> None:
    if any(accounts.documents["train"] for accounts in sources.values()):
        return
    lines = []
    for entry in job.mix:
        keep = f" (keep: {entry.selection.keep})" if entry.selection.keep else ""
        lines.append(f"\n  - source {entry.selection.source!r}{keep}: {sources[entry.selection.source]}")
    remedy = "Lower `validation`." if any(a.documents["val"] for a in sources.values()) else "Loosen what dropped them."
    raise UserError(f"dataset {job.settings.dataset!r} has no documents to train on. {remedy}{''.join(lines)}")
