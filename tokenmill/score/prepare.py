"""A classifier's preparing job: build the fastest way to run it whose scores match plain fp32 transformers."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tokenmill import hardware, layout
from tokenmill.classifier.folder import Opened, open_classifier
from tokenmill.config.schema import Running
from tokenmill.progress import log
from tokenmill.score.backends import backend
from tokenmill.score.choice import Choice, device_for
from tokenmill.score.gate import settle
from tokenmill.score.job import PrepareJob, Settings
from tokenmill.score.outputs import Outputs
from tokenmill.score.sample import load_sample
from tokenmill.score.scorer import Scorer
from tokenmill.stored import new_folder, read_json, write_json

VERSION = 1
RECORD_FILE = "choice.json"


def prepare(job: PrepareJob, threads: int) -> None:
    torch.set_num_threads(threads)
    settings, name = job.settings, job.settings.classifier
    opened, outputs = open_with(settings)
    device = hardware.claim(device_for(settings.running))
    target = layout.path(layout.PREPARED, classifier=name, key=job.key)
    build(opened, outputs, settings.running, device, load_sample(name), target)


def open_with(settings: Settings) -> tuple[Opened, Outputs]:
    opened = open_classifier(settings.folder(), str(settings.model or settings.classifier), settings.max_length)
    return opened, Outputs.of(opened, settings.positive_label)


def build(
    opened: Opened, outputs: Outputs, running: Running, device: torch.device, texts: Sequence[str], target: Path
) -> None:
    with new_folder(target) as folder:
        scorer, trials = settle(opened, outputs, running, device, texts, folder)
        record = {
            "version": VERSION,
            "choice": scorer.choice.model_dump(exclude_none=True),
            "max_length": opened.max_length,
            "gate": {"pages": len(texts), "trials": trials},
            "machine": hardware.describe(device),
            "holds_for": _conditions(scorer.choice, device),
        }
        write_json(folder / RECORD_FILE, record)


def choice_in(folder: Path) -> Choice:
    return Choice.model_validate(read_json(folder / RECORD_FILE, VERSION)["choice"])


def load_prepared(settings: Settings, opened: Opened, outputs: Outputs, prepared: str) -> Scorer:
    """Return a classifier as its preparing job chose to run it. This waits for a GPU, if it runs on one."""
    device, folder = hardware.claim(device_for(settings.running)), Path(prepared)
    record = read_json(folder / RECORD_FILE, VERSION)
    choice = Choice.model_validate(record["choice"])
    there, here = record["holds_for"], _conditions(choice, device)
    if there == here:
        return Scorer(opened, outputs, choice, device, folder)
    # Preparing again would redo every shard that is already scored, so this job settles the matter for itself.
    changed = ", ".join(key for key in here if here[key] != there.get(key))
    log.warning(f"warning: prepared on {record['machine']['hardware']}; this job differs in {changed}. Checking again.")
    with tempfile.TemporaryDirectory() as own:
        return settle(opened, outputs, settings.running, device, load_sample(settings.classifier), Path(own))[0]


def _conditions(choice: Choice, device: torch.device) -> dict[str, Any]:
    """Return what must stay the same for the gate's verdict, and what was built, to hold."""
    conditions = {"device": device.type, "bf16": hardware.has_bf16(device), "library": backend(choice.backend).VERSION}
    if device.type == "cuda":
        # Each generation of GPU has its own attention kernels.
        conditions["generation"] = torch.cuda.get_device_capability(device)[0]
    # IREE's code would crash on other instructions, and int8 saturates on some.
    is_particular = choice.backend == "iree" or choice.precision == "int8"
    return conditions | ({"instructions": hardware.instructions()} if is_particular else {})
