"""From a source row to its blocks, or to the reason that it was dropped."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from tokenmill import layout
from tokenmill.errors import UserError, suggest
from tokenmill.pack.blocks import Blocks
from tokenmill.pack.manifest import Manifest
from tokenmill.pack.record import read_notes
from tokenmill.plan.files import normal
from tokenmill.read.origins import place
from tokenmill.read.tables import table_errors
from tokenmill.trace.scores import ShardScores


def fates_of(folder: Path, manifest: Manifest, given: str, row: int) -> list[dict[str, Any]]:
    """Return one for each source of the mix that reads the row."""
    splits = {split: Blocks(folder, split, manifest) for split in layout.SPLITS}
    # Both splits have a chunk for every shard, in the same order.
    files = [read_notes(splits["train"].record(chunk))["files"] for chunk in manifest.chunks["train"]]
    file = _meant(given, {name for names in files for name in names}, folder.name)
    shards = {at for at, names in enumerate(files) if file in names}
    if found := [fate for split in splits for fate in _in_split(splits[split], manifest, split, shards, file, row)]:
        return found
    raise UserError(
        f"dataset {folder.name!r} read nothing at {place(file, row)}. Rows count from 1. In JSON Lines and CSV a "
        "row's number is the line on which it starts. Rows beyond a `limit` are never read."
    )


def _meant(given: str, names: Collection[str], dataset: str) -> str:
    """The end of a path will do, where only one file has it."""
    found = [normal(given)] if normal(given) in names else sorted(name for name in names if name.endswith(f"/{given}"))
    if len(found) > 1:
        raise UserError(f"{given} could be {found[0]} or {found[1]}. Give more of its path.")
    if not found:
        raise UserError(f"dataset {dataset!r} read no file {given}. {suggest(given, names)}")
    return found[0]


def _in_split(
    blocks: Blocks, manifest: Manifest, split: str, shards: Collection[int], file: str, row: int
) -> Iterator[dict[str, Any]]:
    end = 0
    for at, chunk in enumerate(manifest.chunks[split]):
        first, end = end, end + chunk.blocks
        if at not in shards:
            continue
        with table_errors(record := blocks.record(chunk)):
            entries = pq.read_table(record, filters=[("file", "=", file), ("row", "=", row)]).to_pylist()
        if not entries:
            continue
        spans = sorted((each["offset"], each["start"], each["tokens"]) for each in entries if not each["dropped"])
        yield {
            "source": chunk.source,
            **{key: entries[0][key] for key in ("file", "row", "score", "dropped", "matches")},
            "scores": ShardScores(record).of(file, row),
            "tokens": sum(each["tokens"] or 0 for each in entries),
            "split": split if spans else None,
            "blocks": [
                first + number
                for _, start, tokens in spans
                for number in range(start // blocks.size, (start + tokens - 1) // blocks.size + 1)
            ],
        }
