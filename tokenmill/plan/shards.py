"""Files as shards: a piece of a large file, or a group of small files. Both depend on the files alone."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from tokenmill.job import Frozen
from tokenmill.plan import store
from tokenmill.plan.files import find, format_of
from tokenmill.plan.hashing import BLOCK, ScanCache
from tokenmill.plan.pieces import Piece, cut
from tokenmill.progress import Progress
from tokenmill.stored import digest


class ShardRef(Frozen):
    """A shard as a job names it. `fingerprint` covers its paths, ranges and content, and finds its plan entry."""

    name: str
    fingerprint: str

    def pieces(self) -> list[Piece]:
        return [Piece.model_validate(piece) for piece in store.get(self.fingerprint)]


class Shard(Frozen):
    ref: ShardRef
    pieces: list[Piece]


def plan_shards(patterns: Sequence[str], shard_size: int, cache: ScanCache) -> list[Shard]:
    """Return the shards of some files in source order, and store the plan entry of each."""
    sizes = {}
    for path in find(patterns):
        # Refuse an unreadable file now, not after hours of hashing the ones before it.
        format_of(path)
        sizes[path] = os.path.getsize(path)
    progress = Progress("hashing:", sum(sizes.values()) // BLOCK, "MB")
    files = []
    for path, size in sizes.items():
        before = progress.done
        # A file that fits in a shard is cut alike under any shard_size, and need not be read again for another.
        question = f"pieces of {shard_size}" if size > shard_size else "whole"
        found = cache.get(path, question, partial(_cut_as_json, path, shard_size, progress))
        if progress.done == before:
            progress.total -= size // BLOCK
        files.append([Piece.model_validate(piece) for piece in found])

    def kind(pieces: list[Piece]) -> str | None:
        """Return what small files must have in common to share a shard, and None for a large file."""
        return (pieces[0].columns or "json") if 2 * sizes[pieces[0].path] < shard_size else None

    shards = []
    for key, run in groupby(files, kind):
        if key is None:
            shards += [_shard([piece], at if len(file) > 1 else None) for file in run for at, piece in enumerate(file)]
        else:
            shards += [_shard(group, None) for group in _groups([file[0] for file in run], sizes, shard_size)]
    return shards


def _as_json(pieces: list[Piece]) -> list[dict[str, object]]:
    return [piece.model_dump(mode="json", exclude_none=True) for piece in pieces]


def _cut_as_json(path: str, shard_size: int, progress: Progress) -> list[dict[str, object]]:
    return _as_json(cut(path, shard_size, progress))


def _groups(files: list[Piece], sizes: dict[str, int], shard_size: int) -> Iterator[list[Piece]]:
    """Cut a run of small files before the one whose path hashes lowest, again and again until every group fits.

    With a running total, one new file would shift every later group. Here it changes only the groups beside it.
    """
    ranks = [digest(file.path) for file in files]
    pending = [(0, len(files))]
    while pending:
        start, end = pending.pop()
        if sum(sizes[file.path] for file in files[start:end]) <= shard_size:
            yield files[start:end]
        else:
            at = min(range(start + 1, end), key=ranks.__getitem__)
            pending += [(at, end), (start, at)]


def stem(path: str) -> str:
    """Return the readable start of a name made from a path."""
    name = re.sub(r"(\.\w+)(\.gz)?$", "", Path(path).name, flags=re.IGNORECASE)
    # Readers of a parquet folder skip a name that starts with an underscore.
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name)[-60:].strip("_-") or "shard"


def _shard(pieces: list[Piece], index: int | None) -> Shard:
    # The name stands for a set of rows, not for their content. Under another shard_size or after an edit that moves
    # the cuts, shards get new names, so an old output is never left beside a new one that overlaps it.
    first = pieces[0]
    if index is None:
        name, extent = stem(first.path), str([piece.path for piece in pieces])
    else:
        span = first.part or first.row_groups or (first.start, first.end)
        name, extent = f"{stem(first.path)}-{index:05d}", str((first.path, span))
    fingerprint = store.put(_as_json(pieces))
    return Shard(ref=ShardRef(name=f"{name}-{digest(extent)[:10]}", fingerprint=fingerprint), pieces=pieces)


def store_list(shards: Sequence[Shard]) -> str:
    """Store a list of shards and return its key, which a job over a whole source carries in place of the list."""
    return store.put([shard.ref.model_dump() for shard in shards])


def load_list(key: str) -> list[ShardRef]:
    return [ShardRef.model_validate(ref) for ref in store.get(key)]
