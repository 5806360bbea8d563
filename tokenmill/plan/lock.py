"""tokenmill.lock: the commit behind each Hub name. It is YAML, so that deleting any one line leaves a valid file."""

import re

import yaml

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.stored import check_version, new_file

VERSION = 1
_HEADER = "# Written by tokenmill. Delete a model's line to move it to its newest commit.\n"


def read_commits() -> dict[str, str]:
    if not layout.LOCK.exists():
        return {}
    try:
        # BaseLoader, because a commit may be all digits.
        lock = yaml.load(layout.LOCK.read_bytes(), yaml.BaseLoader)
        commits, version = dict(lock["models"]), int(lock["version"])
        if not all(re.fullmatch("[0-9a-f]{40}", commit) for commit in commits.values()):
            raise ValueError
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise UserError(
            f"{layout.LOCK} is damaged. Restore it, or delete it to pin every model to its newest commit."
        ) from None
    check_version({"version": version}, VERSION, layout.LOCK)
    return commits


def write_commits(commits: dict[str, str]) -> None:
    text = yaml.safe_dump({"version": VERSION, "models": dict(sorted(commits.items()))}, sort_keys=False)
    with new_file(layout.LOCK) as draft:
        draft.write_text(_HEADER + text, encoding="utf-8")
