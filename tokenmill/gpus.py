"""Sharing a machine's GPUs between jobs. Snakemake's `gpu` resource only counts, and never assigns a device."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from tokenmill.progress import log

_SECONDS_BETWEEN_TRIES = 0.2


@cache
def count() -> int:
    """Return how many GPUs a job on this machine would see, without the seconds that importing torch takes."""
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
    present = sum(line.startswith("GPU ") for line in listing.splitlines())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present
    return min(present, sum(name.strip() not in ("", "-1") for name in visible.split(",")))


@cache
def claim(uuids: tuple[str, ...]) -> int:
    """Wait until one of these GPUs is free of this user's other jobs, and return its index.

    Locks go by UUID, as indexes differ with CUDA_VISIBLE_DEVICES. A lock ends with the process, as its GPU memory does.
    """
    folder = Path(tempfile.gettempdir(), f"tokenmill-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    locks = [os.open(folder / f"gpu-{uuid}.lock", os.O_CREAT | os.O_WRONLY, 0o600) for uuid in uuids]
    if (index := _lock_one(locks)) is None:
        log.info("waiting for a GPU: other tokenmill jobs have them all")
    while index is None:
        time.sleep(_SECONDS_BETWEEN_TRIES)
        index = _lock_one(locks)
    return index


def _lock_one(locks: list[int]) -> int | None:
    for index, lock in enumerate(locks):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return index
    return None
