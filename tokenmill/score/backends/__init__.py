"""The ways to run a classifier. Each gives the logits of a batch of pages, and none is trusted before the gate."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

import torch

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import Forward, Page
from tokenmill.errors import UserError
from tokenmill.score.choice import Choice


class Backend(Protocol):
    """A module of this package."""

    VERSION: str

    def build(self, opened: Opened, choice: Choice, pages: Sequence[Page], folder: Path) -> None:
        """Write into the folder what all jobs can share. `pages` are real ones, to trace or calibrate with."""

    def load(self, opened: Opened, choice: Choice, device: torch.device, folder: Path, one_at_a_time: bool) -> Forward:
        """Get ready to run, on as many threads as torch is set to. `one_at_a_time` says that pages will come so."""


def backend(name: str) -> Backend:
    """Each takes seconds to import, so only the one in use is."""
    try:
        return cast(Backend, import_module(f"{__name__}.{name}"))
    except ModuleNotFoundError as error:
        if name != "iree":
            raise
        raise UserError(
            f"the iree back end is an optional extra, and {error.name} is not installed. "
            "In tokenmill's folder, run: pip install '.[iree]'"
        ) from None
