"""A classifier's preparing job: choose the fastest way to run it whose scores match plain fp32 transformers."""

from pathlib import Path
from typing import Any

import torch

from tokenmill import hardware, layout
from tokenmill.classifier.folder import Opened, open_classifier
from tokenmill.progress import log
from tokenmill.score.gate import settle
from tokenmill.score.job import PrepareJob, Settings
from tokenmill.score.outputs import Outputs
from tokenmill.score.sample import load_sample
from tokenmill.score.scorer import Choice, Scorer
from tokenmill.stored import read_json, write_json

VERSION = 1


def prepare(job: PrepareJob, threads: int) -> None:
    torch.set_num_threads(threads)
    name = job.settings.classifier
    opened, outputs = _open(job.settings)
    texts = load_sample(name)
    scorer, trials = settle(opened, outputs, job.settings, texts)
    record = {
        "version": VERSION,
        "choice": scorer.choice.model_dump(),
        "max_length": opened.max_length,
        "gate": {"pages": len(texts), "trials": trials},
        "machine": _machine(scorer.device),
    }
    write_json(layout.path(layout.PREPARED, classifier=name, key=job.key), record)


def load_prepared(settings: Settings, prepared: Path) -> Scorer:
    """Return a classifier as its preparing job chose to run it."""
    opened, outputs = _open(settings)
    device = hardware.best_device()
    record = read_json(prepared, VERSION)
    there, here = record["machine"], _machine(device)
    if all(there[key] == here[key] for key in ("device", "has_bf16")):
        return Scorer(opened, outputs, Choice.model_validate(record["choice"]), device)
    # Preparing again would redo every shard that is already scored, so this job settles the matter for itself.
    log.warning(f"warning: prepared on {there['hardware']}, but running on {here['hardware']}. Checking again.")
    return settle(opened, outputs, settings, load_sample(settings.classifier))[0]


def _open(settings: Settings) -> tuple[Opened, Outputs]:
    opened = open_classifier(settings.folder(), str(settings.model or settings.classifier), settings.max_length)
    return opened, Outputs.of(opened, settings.positive_label)


def _machine(device: torch.device) -> dict[str, Any]:
    return hardware.describe(device) | {"has_bf16": hardware.has_bf16(device)}
