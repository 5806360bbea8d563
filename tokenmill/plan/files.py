"""Which files a `path` names, and the format of each."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.progress import log

Format = Literal["jsonl", "jsonl.gz", "parquet"]

_JSON_LINES = (".jsonl", ".ndjson", ".json")
_READABLE = "JSON Lines (.jsonl, .ndjson or .json, each also with .gz) and .parquet"


def format_of(path: str) -> Format:
    name = path.lower()
    if name.endswith(".parquet"):
        return "parquet"
    if name.removesuffix(".gz").endswith(_JSON_LINES):
        return "jsonl.gz" if name.endswith(".gz") else "jsonl"
    raise UserError(f"cannot read {path}: tokenmill reads {_READABLE}. Convert it, or leave it out with a glob.")


def normal(path: str) -> str:
    """Return one spelling for a path: relative where it lies under the working directory."""
    given = Path(os.path.normpath(os.path.expanduser(path)))
    return str(given.relative_to(Path.cwd()) if given.is_relative_to(Path.cwd()) else given)


def find(patterns: Sequence[str]) -> list[str]:
    """Return the files of each pattern in turn, sorted by name within it, and each only once."""
    files: dict[str, str] = {}
    for pattern in map(normal, patterns):
        matches = [pattern] if os.path.lexists(pattern) else glob.glob(pattern, recursive=True)
        found = [normal(file) for match in matches for file in _below(match) if file == pattern or not _is_note(file)]
        # A wide pattern would read our own results, and more of them on every run.
        found = [file for file in found if _is_ours(pattern) or not _is_ours(file)]
        if not found:
            raise UserError(f"no file matches {pattern!r}. Relative paths start at {Path.cwd()}.")
        for file in sorted(found):
            if (first := files.setdefault(os.path.realpath(file), file)) != file:
                log.warning(f"warning: {file} is the same file as {first}, and is read only once.")
    return list(files.values())


def _is_ours(path: str) -> bool:
    return path.partition(os.sep)[0] in (str(layout.RESULTS), str(layout.LOGS))


def _below(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return [file for name in os.listdir(path) if name[0] != "." for file in _below(os.path.join(path, name))]


def _is_note(path: str) -> bool:
    """Tell whether a file only accompanies data. Any other unreadable file is an error, lest its rows go missing."""
    name = Path(path).name.upper()
    return name == "_SUCCESS" or name.removesuffix(".MD").removesuffix(".TXT") in ("README", "LICENSE", "LICENCE")
