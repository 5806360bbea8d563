"""Asking the Hub: a bounded number of attempts, and failures as plain messages."""

from collections.abc import Callable
from typing import TypeVar

from tokenmill.errors import UserError, first_line
from tokenmill.progress import log

ATTEMPTS = 5
# Someone is waiting at the console, and may simply have no network.
ATTEMPTS_TO_PLAN = 3
FIRST_WAIT_SECONDS = 1.0

T = TypeVar("T")


class Damaged(Exception):
    """A download is not the file that the Hub lists."""


def request(name: str, attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Call `attempt` until it succeeds, waiting twice as long after each failure that may pass."""
    import tenacity

    def announce(state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        log.warning(f"warning: {name}: attempt {state.attempt_number} of {attempts} failed ({_passing(error)}).")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: bool(_passing(error))),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS),
        before_sleep=announce,
        reraise=True,
    )
    try:
        return retrying(attempt)
    except UserError:
        raise
    except Exception as error:
        if message := _explain(name, error, attempts):
            raise UserError(message) from None
        raise


def _status(error: BaseException | None) -> int | None:
    """The clients wrap an HTTP error in errors of their own, such as "not found in the cache"."""
    while error is not None:
        if status := getattr(getattr(error, "response", None), "status_code", None):
            return int(status)
        error = error.__cause__
    return None


def _passing(error: BaseException | None) -> str | None:
    """Return the cause of a failure that another attempt may not meet."""
    import httpx
    from huggingface_hub import constants, errors

    if error is None or constants.HF_HUB_OFFLINE:
        return None
    if status := _status(error):
        return f"HTTP {status}" if status in (408, 429) or status >= 500 else None
    lost = isinstance(error, httpx.TransportError | errors.LocalEntryNotFoundError | ConnectionError | Damaged)
    return first_line(error)[:80] if lost or str(error).startswith("Consistency check failed") else None


def _explain(name: str, error: Exception, attempts: int) -> str | None:
    from huggingface_hub import errors

    status = _status(error)
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{name}: the Hub repository has no such branch, tag or commit."
    if isinstance(error, errors.HFValidationError):
        return f"{name!r} is not a Hub id."
    if status in (401, 403, 404):
        return (
            f"the Hub does not give out {name!r} (HTTP {status}). Check the name. If it is private or gated, "
            "get access and set HF_TOKEN or run `hf auth login`."
        )
    if status or isinstance(error, Damaged):
        cause = _passing(error)
        return f"{name}: {f'{attempts} attempts failed ({cause})' if cause else f'HTTP {status}'}. Try again later."
    if _passing(error) or isinstance(error, errors.LocalEntryNotFoundError | ConnectionError):
        return (
            f"cannot reach the Hub for {name} ({first_line(error)[:80]}). Run `snakemake --cores 1 fetch` where there "
            "is a network, or use local files."
        )
    return None
