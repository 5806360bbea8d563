"""Signals that ask a run to save and stop: SLURM's at a time limit or a preemption, and Ctrl-C."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from tokenmill.errors import UserError

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)
# The exit status of a run that got further, saved, and can go on. It is EX_TEMPFAIL.
SAVED_AND_STOPPED = 75


class Stopped(UserError):
    status = SAVED_AND_STOPPED


@contextmanager
def asked_to_stop(pass_on: Callable[[], None] = lambda: None) -> Iterator[Callable[[], bool]]:
    """Yield a function that tells whether one has come. A second Ctrl-C does not wait."""
    received: list[int] = []

    def note(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        pass_on()

    before = [signal.signal(number, note) for number in SIGNALS]
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in zip(SIGNALS, before, strict=True):
            signal.signal(number, handler)
