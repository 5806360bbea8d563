"""A classifier's preparing job: choose the fastest way to run it whose scores match plain fp32 transformers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from tokenmill import hardware, layout
from tokenmill.classifier.folder import Opened, open_classifier
from tokenmill.classifier.pages import tokenize
from tokenmill.errors import UserError
from tokenmill.plan.shards import load_list
from tokenmill.progress import Progress, log
from tokenmill.read.peek import first_texts
from tokenmill.score.job import PrepareJob, Sample, Settings
from tokenmill.score.outputs import Outputs
from tokenmill.score.scorer import Choice, Scorer, choices
from tokenmill.stored import read_json, write_json

VERSION = 1
SAMPLE_PAGES = 32
# The mean error that passes, as a share of the reference scores' standard deviation.
TOLERANCE = 0.04
# What fp32 itself may differ by. It decides only when the sample's scores hardly vary.
ROUNDING = 1e-5


def prepare(job: PrepareJob, sample: Sample, threads: int) -> None:
    torch.set_num_threads(threads)
    name = job.settings.classifier
    opened, outputs = _open(job.settings)
    frozen = layout.path(layout.SAMPLE, classifier=name)
    texts = read_json(frozen, VERSION)["texts"] if frozen.exists() else _draw(sample)
    scorer, trials = settle(opened, outputs, job.settings, texts)
    write_json(frozen, {"version": VERSION, "texts": texts})
    record = {
        "version": VERSION,
        "choice": scorer.choice.model_dump(),
        "max_length": opened.max_length,
        "gate": {"pages": len(texts), "trials": trials},
        "machine": _machine(scorer.device),
    }
    write_json(layout.path(layout.PREPARED, classifier=name), record)


def load_prepared(settings: Settings) -> Scorer:
    """Return a classifier as its preparing job chose to run it."""
    opened, outputs = _open(settings)
    device = hardware.best_device()
    record = read_json(layout.path(layout.PREPARED, classifier=settings.classifier), VERSION)
    there, here = record["machine"], _machine(device)
    if all(there[key] == here[key] for key in ("device", "has_bf16")):
        return Scorer(opened, outputs, Choice.model_validate(record["choice"]), device)
    # Preparing again would redo every shard that is already scored, so this job settles the matter for itself.
    log.warning(f"warning: prepared on {there['hardware']}, but running on {here['hardware']}. Checking again.")
    texts = read_json(layout.path(layout.SAMPLE, classifier=settings.classifier), VERSION)["texts"]
    return settle(opened, outputs, settings, texts)[0]


def _open(settings: Settings) -> tuple[Opened, Outputs]:
    opened = open_classifier(settings.folder(), str(settings.model or settings.classifier), settings.max_length)
    return opened, Outputs.of(opened, settings.positive_label)


def _machine(device: torch.device) -> dict[str, Any]:
    return hardware.describe(device) | {"has_bf16": hardware.has_bf16(device)}


def _draw(sample: Sample) -> list[str]:
    pieces = [piece for shard in load_list(sample.shards)[:SAMPLE_PAGES] for piece in shard.pieces()]
    texts = first_texts(pieces, sample.text, 16 * SAMPLE_PAGES)
    if not texts:
        raise UserError(f"column {sample.text!r} of {pieces[0].path} holds no text to check the classifier on.")
    # Neighbouring rows are often alike, which would understate the spread of the scores.
    return texts[:: max(1, len(texts) // SAMPLE_PAGES)][:SAMPLE_PAGES]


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
    if settings.precision == "bf16" and not hardware.has_bf16(device):
        log.warning("warning: this machine emulates bf16, which is several times slower than `precision: fp32`.")
    reference = outputs.scores(reference_logits(opened, texts))
    if not np.isfinite(reference).all():
        raise UserError(f"{opened.name} gives scores that are not finite, even in plain fp32. Its weights are damaged.")
    allowed = max(TOLERANCE * reference.std(), ROUNDING * max(1.0, np.abs(reference).mean()))
    pages, trials = tokenize(opened, texts), []
    for choice in choices(opened, settings.precision, device):
        scorer = Scorer(opened, outputs, choice, device)
        error = float(np.abs(outputs.scores(scorer.logits(pages)) - reference).mean())
        passed = bool(error <= allowed)
        trials.append(choice.model_dump() | {"mean_error": error, "allowed": float(allowed), "passed": passed})
        verdict = f"mean error {error:.2g} against plain fp32 on {len(texts)} pages, where {allowed:.2g} is allowed"
        log.info(f"{'chose' if passed else 'refused'} {choice} on {device}: {verdict}")
        if passed:
            return scorer, trials
    remedy = " Set `precision` to auto or fp32." if settings.precision == "bf16" else ""
    raise UserError(f"classifier {settings.classifier!r} fails the gate ({choice}): {verdict}.{remedy}")
