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
def claim(uuids: tuple[str, ...], wanted: int = 1) -> list[int]:
    """Wait until enough of these GPUs are free of this user's other jobs, and return their indexes.

    Locks go by UUID, as indexes differ with CUDA_VISIBLE_DEVICES. A lock ends with the process, as its GPU memory does.
    """
    folder = Path(tempfile.gettempdir(), f"tokenmill-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    locks = [os.open(folder / f"gpu-{uuid}.lock", os.O_CREAT | os.O_WRONLY, 0o600) for uuid in uuids]
    if not (indexes := _lock(locks, wanted)):
        log.info(f"waiting for {'a GPU' if wanted == 1 else f'{wanted} GPUs'}: other tokenmill jobs have them")
    while not indexes:
        time.sleep(_SECONDS_BETWEEN_TRIES)
        indexes = _lock(locks, wanted)
    return indexes


def _lock(locks: list[int], wanted: int) -> list[int]:
    """All or none: two jobs that each held some would wait for ever."""
    held = []
    for index, lock in enumerate(locks):
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held.append(index)
        if len(held) == wanted:
            return held
    for index in held:
        fcntl.flock(locks[index], fcntl.LOCK_UN)
    return []
