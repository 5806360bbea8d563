"""The check before a way to run a classifier is trusted: its scores must match plain fp32 transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tokenmill import hardware
from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import tokenize
from tokenmill.errors import UserError, first_line
from tokenmill.progress import Progress, log
from tokenmill.score.job import Settings
from tokenmill.score.outputs import Outputs
from tokenmill.score.scorer import TOO_MANY_JOBS, Scorer, choices

# The mean error that passes, as a share of the reference scores' standard deviation.
TOLERANCE = 0.04
# What fp32 itself may differ by. It decides only when the sample's scores hardly vary.
ROUNDING = 1e-5
# Real pages often all reach max_length, and then none is padded. So their beginnings are checked too, on their own.
_BEGINNINGS = (15, 25, 40, 60, 90, 130, 200, 300, 450, 700)


@torch.inference_mode()
def reference_logits(opened: Opened, texts: Sequence[str]) -> np.ndarray:
    """Score as the model's card would: one page at a time, in fp32, through none of our batching."""
    progress, rows = Progress("reference:", len(texts), "pages"), []
    for text in texts:
        inputs = opened.tokenizer(text, truncation=True, max_length=opened.max_length, return_tensors="pt")
        rows.append(opened.model(**inputs).logits[0])
        progress.advance(1)
    return torch.stack(rows).numpy()


def settle(
    opened: Opened, outputs: Outputs, settings: Settings, texts: Sequence[str]
) -> tuple[Scorer, list[dict[str, Any]]]:
    """Return the first way to run a classifier that passes the gate, and the record of each that was tried."""
    device = hardware.best_device()
    hardware.warn_if_emulated(settings.precision, device)
    groups = [texts, [texts[at % len(texts)].strip()[:length] for at, length in enumerate(_BEGINNINGS)]]
    references = [outputs.scores(reference_logits(opened, group)) for group in groups]
    everything = np.concatenate(references)
    if not np.isfinite(everything).all():
        raise UserError(f"{opened.name} gives scores that are not finite, even in plain fp32. Its weights are damaged.")
    allowed = float(max(TOLERANCE * references[0].std(), ROUNDING * max(1.0, np.abs(everything).mean())))
    trials = []
    for choice in choices(opened, settings.precision, device):
        try:
            with hardware.enough_memory(TOO_MANY_JOBS):
                scorer = Scorer(opened, outputs, choice, device)
                found = [outputs.scores(scorer.logits(tokenize(opened, group))) for group in groups]
        except RuntimeError as failure:
            # Some architectures have operations that torch lacks in bf16.
            passed, verdict = False, first_line(failure)
        else:
            error = float(np.max([np.abs(a - b).mean() for a, b in zip(found, references, strict=True)]))
            passed = error <= allowed
            verdict = f"mean error {error:.2g} against plain fp32, where {allowed:.2g} is allowed"
        trials.append(choice.model_dump() | {"passed": passed, "verdict": verdict})
        log.info(f"{'chose' if passed else 'refused'} {choice} on {device}: {verdict}")
        if passed:
            return scorer, trials
    remedy = " Set `precision` to auto or fp32." if settings.precision == "bf16" else ""
    raise UserError(f"classifier {settings.classifier!r} fails the gate ({choice}): {verdict}.{remedy}")
