"""A classifier, ready to run in one chosen way."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch

from tokenmill import hardware
from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import TOKENS_A_BATCH, Page, run_sorted
from tokenmill.config.schema import Precision
from tokenmill.job import Frozen
from tokenmill.progress import Progress
from tokenmill.score import unpadded
from tokenmill.score.outputs import Outputs
from tokenmill.score.padded import Padded

# All that a back end must do: give the logits of a batch.
Forward = Callable[[Sequence[Page]], torch.Tensor]

TOO_MANY_JOBS = "Jobs share the first GPU: with `--cores 4` only one runs at a time."


class Choice(Frozen):
    backend: Literal["torch"] = "torch"
    # `single` runs one page at a time, for models whose output changes with padding.
    method: Literal["unpadded", "padded", "single"]
    precision: Literal["fp32", "bf16"]

    def __str__(self) -> str:
        return f"{self.backend}, {self.precision}, {self.method}"


def choices(opened: Opened, precision: Precision, device: torch.device) -> list[Choice]:
    """Return the ways to run a classifier that its settings allow, the fastest first."""
    methods: list[Literal["unpadded", "padded", "single"]] = ["padded", "single"]
    if device.type == "cpu" and unpadded.supports(opened):
        methods = ["unpadded"]
    elif hasattr(opened.model, "score") and opened.model.config.pad_token_id is None:
        # A decoder without a padding id refuses batches.
        methods = ["single"]
    automatic: list[Literal["fp32", "bf16"]] = ["bf16", "fp32"] if hardware.has_bf16(device) else ["fp32"]
    precisions = automatic if precision == "auto" else [precision]
    return [Choice(method=method, precision=each) for method in methods for each in precisions]


class Scorer:
    def __init__(self, opened: Opened, outputs: Outputs, choice: Choice, device: torch.device) -> None:
        dtype = torch.bfloat16 if choice.precision == "bf16" else torch.float32
        self.opened, self.outputs, self.choice, self.device = opened, outputs, choice, device
        self._budget = 1 if choice.method == "single" else TOKENS_A_BATCH[device.type]
        self._forward: Forward = (
            unpadded.Unpadded(opened, dtype) if choice.method == "unpadded" else Padded(opened, device, dtype)
        )

    def logits(self, pages: Sequence[Page], progress: Progress | None = None) -> np.ndarray:
        return run_sorted(self._forward, pages, self._budget, self.outputs.width, progress)
