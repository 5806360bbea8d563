"""The train job. It is a loop of our own because `litgpt pretrain` has no loss mask and ignores `max_steps`."""

import csv
import json
import math
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tokenmill import hardware, layout
from tokenmill.encode import tokenizer
from tokenmill.errors import UserError
from tokenmill.pack.blocks import Blocks
from tokenmill.pack.manifest import Manifest
from tokenmill.progress import Progress, log
from tokenmill.stored import new_folder, write_json
from tokenmill.train import schedule
from tokenmill.train.batches import batch_of
from tokenmill.train.job import LOSSES_FILE, REPORT_FILE, REPORT_VERSION, TrainJob
from tokenmill.train.model import new_model, save_model
from tokenmill.train.order import Order, block_at
from tokenmill.train.step import Trainer

_COLUMNS = ("step", "tokens", "train_loss", "val_loss", "learning_rate", "grad_norm")
_VALIDATIONS_A_RUN = 10
_SAMPLE_TOKENS = 512


def train_model(job: TrainJob, threads: int, micro_batch_size: int | None = None) -> None:
    torch.set_num_threads(threads)
    torch.manual_seed(job.train.seed)
    manifest = Manifest.load(packed := layout.path(layout.PACKED, dataset=job.dataset))
    train, val = (Blocks(packed, split, manifest) for split in layout.SPLITS)
    model = new_model(job.architecture, manifest.vocab_size, job.train.tie_embeddings)
    model.max_seq_length = manifest.sequence_length
    parameters = sum(weight.numel() for weight in model.parameters())
    live = layout.path(layout.LIVE_LOSSES, model=job.model)
    live.parent.mkdir(parents=True, exist_ok=True)
    remedy = f"Lower models[{job.model}].train.micro_batch_size, or choose a smaller architecture."
    with hardware.enough_memory(remedy), live.open("w", newline="", buffering=1) as file:
        trainer = Trainer(model, job.train, micro_batch_size)
        log.info(f"{parameters / 1e6:,.1f}M parameters, in {trainer.precision} on {trainer.device}")
        hardware.warn_if_emulated(trainer.precision, trainer.device)
        table = csv.DictWriter(file, _COLUMNS, lineterminator="\n")
        table.writeheader()
        report = _run(job, trainer, train, val, manifest, table.writerow)

    report |= {
        "made_by": job.digest,
        "job": json.loads(job.param),
        "precision": trainer.precision,
        "micro_batch_size": trainer.micro_batch_size,
        "machine": hardware.describe(trainer.device),
        "end_of_turn_id": manifest.chat.end_of_turn_id if manifest.chat else None,
        # Real input for the export's gate.
        "sample": train[0].ids[:-1][:_SAMPLE_TOKENS].tolist(),
    }
    _save(job, model, live, report)
    log.info(f"{report['loss']['on']} loss {report['loss']['before']:.3f} before, {report['loss']['after']:.3f} after")


def _run(
    job: TrainJob,
    trainer: Trainer,
    train: Blocks,
    val: Blocks,
    manifest: Manifest,
    write: Callable[[dict[str, Any]], object],
) -> dict[str, Any]:
    settings, length = job.train, manifest.sequence_length
    order = Order(manifest.blocks("train"), manifest.weights, settings.seed)
    positions = schedule.blocks_in_run(settings, len(train), length)
    steps = -(-positions // settings.batch_size)
    validate_every = settings.validate_every or -(-steps // _VALIDATIONS_A_RUN)
    passes = positions / len(train)
    log.info(f"{steps:,} steps of {settings.batch_size} x {length} tokens: {passes:,.2f} passes over the data")

    def measure(blocks: Blocks) -> float | None:
        # The same blocks every time and for every seed, drawn from all chunks.
        chosen = range(min(len(blocks), settings.validation_blocks))
        return trainer.loss(blocks, [block_at(at, len(blocks), seed=0) for at in chosen])

    val_loss = measure(val)
    write({"step": 0, "tokens": 0, "val_loss": val_loss})
    before = measure(train) if val_loss is None else val_loss
    progress, tokens = Progress("at", steps, "steps"), 0
    for step in range(1, steps + 1):
        batch = range((step - 1) * settings.batch_size, min(step * settings.batch_size, positions))
        rate = schedule.learning_rate(settings, step, steps)
        loss, norm, learned = trainer.step(*batch_of(train, (order[at] for at in batch)), rate)
        tokens += learned
        val_loss = measure(val) if step % validate_every == 0 or step == steps else None
        write(dict(zip(_COLUMNS, (step, tokens, loss if learned else None, val_loss, rate, norm), strict=True)))
        _require_finite(job, step, loss, norm, val_loss)
        progress.advance(1, f"loss {loss:.3f}")
    after = measure(train) if val_loss is None else val_loss
    _require_finite(job, steps, after)
    losses = {"on": "training" if val_loss is None else "validation", "before": before, "after": after}
    return {"version": REPORT_VERSION, "steps": steps, "tokens": tokens, "passes": passes, "loss": losses}


def _require_finite(job: TrainJob, step: int, *figures: float | None) -> None:
    if not all(math.isfinite(figure) for figure in figures if figure is not None):
        raise UserError(
            f"models[{job.model}]: the loss or its gradient is not finite at step {step}. Lower train.learning_rate; "
            f"the losses so far are in {layout.path(layout.LIVE_LOSSES, model=job.model)}."
        )


def _save(job: TrainJob, model: torch.nn.Module, losses: Path, report: dict[str, Any]) -> None:
    with new_folder(layout.path(layout.CHECKPOINT, model=job.model)) as folder:
        save_model(model, folder)
        for name in tokenizer.FILES:
            shutil.copyfile(layout.path(layout.TOKENIZER, dataset=job.dataset) / name, folder / name)
        shutil.copyfile(losses, folder / LOSSES_FILE)
        write_json(folder / REPORT_FILE, report)
