"""How fast a run goes, by the clock on the wall: reading, validating and saving all count, and filling does not."""

import time
import timeit
import warnings
from datetime import timedelta
from typing import NamedTuple

import torch
from lightning.fabric.utilities.throughput import get_available_flops
from litgpt import Config

from tokenmill import hardware, progress
from tokenmill.convert.checkpoint import Weights
from tokenmill.train.step import Outcome

_SIDE = 1024


def peak_flops(device: torch.device, dtype: torch.dtype) -> float | None:
    """For a GPU, its maker's figure if Fabric knows it. A CPU has none, so a large matrix product is timed."""
    if device.type == "cuda":
        with warnings.catch_warnings(action="ignore"):
            return get_available_flops(device, dtype)
    square = torch.ones(_SIDE, _SIDE, dtype=dtype if hardware.has_bf16(device) else torch.float32)
    return 2 * _SIDE**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=4))


class _Mark(NamedTuple):
    time: float
    step: int
    tokens: int
    flops: int


class Speed:
    def __init__(
        self, config: Config, weights: Weights, length: int, peak: float | None, step: int, steps: int
    ) -> None:
        # As PaLM counts them (Chowdhery et al., 2022), but the output layer only where there is something to learn.
        inner = sum(each.numel() for name, each in weights.items() if name.startswith("transformer.h."))
        self._per_token = 6 * inner + 12 * config.n_layer * config.n_head * config.head_size * length
        self._per_learned = 6 * config.vocab_size * config.n_embd
        self._peak, self._steps = peak, steps
        self._first = self._warm = self._shown = self._now = _Mark(time.monotonic(), step, 0, 0)

    def advance(self, outcome: Outcome) -> dict[str, float | None]:
        """Return the step's own speed, and show a line now and then."""
        flops, before = outcome.tokens * self._per_token + outcome.learned * self._per_learned, self._now
        self._now = now = _Mark(time.monotonic(), before.step + 1, before.tokens + outcome.tokens, before.flops + flops)
        if now.time - self._shown.time >= progress.SECONDS_BETWEEN_LINES and now.step < self._steps:
            left = (self._steps - now.step) * (now.time - self._warm.time) / (now.step - self._warm.step)
            loss = "nothing to learn" if outcome.loss is None else f"loss {outcome.loss:.3f}"
            where = f"step {now.step:,} of {self._steps:,}"
            progress.log.info(f"{where}: {loss}, {self._since(self._shown)}, {timedelta(seconds=round(left))} left")
            self._shown = now
        if before is self._first:
            # The first step may compile, and says little of the rest.
            self._warm = now
        return dict(zip(("tokens_per_second", "mfu"), self._rates(before), strict=True))

    def _rates(self, since: _Mark) -> tuple[float, float | None]:
        seconds = self._now.time - since.time
        mfu = (self._now.flops - since.flops) / seconds / self._peak if self._peak else None
        return (self._now.tokens - since.tokens) / seconds, mfu

    def _since(self, mark: _Mark) -> str:
        tokens, mfu = self._rates(mark)
        return f"{tokens:,.0f} tokens/s, MFU {'unknown' if mfu is None else f'{mfu:.0%}'}"

    def __str__(self) -> str:
        return self._since(self._first)
