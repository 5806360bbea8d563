"""The torch back end, which compiles nothing."""

from collections.abc import Sequence
from pathlib import Path

import torch

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import TOKENS_A_BATCH, Forward, Page
from tokenmill.score.backends.padded import Padded
from tokenmill.score.backends.unpadded import EndToEnd, Unpadded, VariableLength
from tokenmill.score.choice import Choice

VERSION = str(torch.__version__)


def build(opened: Opened, choice: Choice, pages: Sequence[Page], folder: Path) -> None:
    """The model's own folder is all that a job needs."""


def load(opened: Opened, choice: Choice, device: torch.device, folder: Path, one_at_a_time: bool) -> Forward:
    dtype = torch.bfloat16 if choice.precision == "bf16" else torch.float32
    if choice.method in ("varlen", "unpadded"):
        return Unpadded(opened, device, dtype, VariableLength if choice.method == "varlen" else EndToEnd)
    return Padded(opened, device, dtype, budget=1 if choice.method == "single" else TOKENS_A_BATCH[device.type])
