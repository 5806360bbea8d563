"""A screen at work on one shard."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import Page
from tokenmill.classifier.regression import Regression
from tokenmill.errors import UserError
from tokenmill.score.screen.audit import COUNTS
from tokenmill.stored import read_json

VERSION = 1
RECORD_FILE, MODEL_FILE = "screen.json", "screen.safetensors"


def features(opened: Opened, pages: Sequence[Page]) -> torch.Tensor:
    """All that a screen sees of a page: its length, and the mean of its tokens in the classifier's own embeddings."""
    try:
        table = opened.model.base_model.get_input_embeddings().weight
    except (NotImplementedError, AttributeError):
        raise UserError(f"{opened.name} has no table of token embeddings to build a `screen` on.") from None
    lengths = torch.tensor([len(page.ids) for page in pages], dtype=torch.int32)
    ids = torch.from_numpy(np.concatenate([page.ids for page in pages]))
    means = torch.nn.functional.embedding_bag(ids, table, lengths.cumsum(0, dtype=torch.int32) - lengths, mode="mean")
    return torch.cat([means, lengths.log()[:, None]], dim=1)


class Sieve:
    def __init__(self, opened: Opened, folder: Path, fingerprint: str) -> None:
        record = read_json(folder / RECORD_FILE, VERSION)
        self._opened, self._model, self._cut = opened, Regression.load(folder / MODEL_FILE), record["cut"]
        # Seeded by the shard, so that scoring it again audits the same rows.
        self._chance = np.random.default_rng(int(fingerprint, 16))
        self.notes = {key: record["asked"][key] for key in ("below", "recall", "audit")} | dict.fromkeys(COUNTS, 0)

    def sift(self, pages: Sequence[Page]) -> tuple[np.ndarray, np.ndarray]:
        """Return which pages fall below the cut, and which of those are skipped. The others are the audit's."""
        rejected = np.zeros(len(pages), bool)
        if judged := [at for at, page in enumerate(pages) if len(page.ids)]:
            rejected[judged] = self._model(features(self._opened, [pages[at] for at in judged])).numpy() < self._cut
        return rejected, rejected & (self._chance.random(len(pages)) >= self.notes["audit"])

    def count(self, rejected: np.ndarray, skipped: np.ndarray, scores: np.ndarray) -> None:
        audited, high = rejected & ~skipped, scores >= self.notes["below"]
        for key, rows in zip(COUNTS, (~rejected, ~rejected & high, audited, audited & high, skipped), strict=True):
            self.notes[key] += int(rows.sum())
