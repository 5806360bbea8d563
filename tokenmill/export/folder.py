"""The export job."""

from pathlib import Path
from typing import Any

import torch
import transformers

from tokenmill import __version__, layout
from tokenmill.convert import checkpoint as checkpoints
from tokenmill.convert import gate, weights
from tokenmill.encode.template import read_template, template_settings
from tokenmill.encode.tokenizer import Tokenizer
from tokenmill.errors import UserError
from tokenmill.export.gate import check_tokenizer
from tokenmill.export.job import REPORT_FILE, REPORT_VERSION, ExportJob
from tokenmill.progress import log
from tokenmill.stored import new_folder, read_json, write_json
from tokenmill.train import job as training


def export_model(job: ExportJob, threads: int) -> None:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    checkpoint = layout.path(layout.CHECKPOINT, model=job.model)
    report, tokenizer = read_json(checkpoint / training.REPORT_FILE, training.REPORT_VERSION), Tokenizer(checkpoint)
    target = layout.path(layout.MODEL, model=job.model)
    with new_folder(target) as folder:
        # In a function of its own, so that the source's weights are freed before the export's are loaded.
        reference = _write_model(checkpoint, folder, tokenizer.eos_id, report)
        is_chat = report.get("end_of_turn_id") is not None
        tokenizer.save(folder, template_settings(read_template(checkpoint, job.model), checkpoint) if is_chat else {})
        try:
            check_tokenizer(folder, tokenizer, report["sample"])
            difference = gate.check_logits(gate.load_whole(folder), reference)
        except UserError as error:
            raise UserError(
                f"the export of {checkpoint} would be another model, so none is written: {error}."
            ) from None
        passed = {"difference": difference, "allowed": reference.allowed}
        write_json(folder / REPORT_FILE, {"version": REPORT_VERSION, "made_by": job.digest, "gate": passed})
        (folder / "README.md").write_text(_card(job.model, report, difference), encoding="utf-8")
    log.info(f"{target} gives litgpt's logits to {difference:.1e} of the largest")


def _write_model(checkpoint: Path, folder: Path, eos_id: int, report: dict[str, Any]) -> gate.Reference:
    """Write the weights and their config, and return litgpt's logits for the sample."""
    config, state = checkpoints.read_config(checkpoint), checkpoints.read_weights(checkpoint)
    # Every document in training follows an EOS, so that is also what starts a text from nothing.
    special = {"bos_token_id": eos_id, "eos_token_id": eos_id}
    model, fields = weights.as_transformers(config, state, special)
    stops = eos_id if report.get("end_of_turn_id") in (None, eos_id) else [report["end_of_turn_id"], eos_id]
    model.generation_config = transformers.GenerationConfig(
        bos_token_id=eos_id, eos_token_id=stops, pad_token_id=eos_id
    )
    model.save_pretrained(folder)
    # transformers 5 saves only its own spelling of the rope settings.
    write_json(folder / "config.json", dict(sorted((read_json(folder / "config.json") | fields).items())))

    return gate.litgpt_reference(checkpoints.as_model(config, state), report["sample"])


def _card(name: str, report: dict[str, Any], difference: float) -> str:
    loss, start = report["loss"], report["job"].get("start")
    origin = "random weights" if not start else "a local checkpoint" if start["is_folder"] else f"`{start['name']}`"
    return f"""---
library_name: transformers
pipeline_tag: text-generation
tags:
  - tokenmill
---

# `{name}`

A language model, trained from {origin} with tokenmill {__version__}.

| | |
|---|---|
| Dataset | `{report["job"]["dataset"]}` |
| Training | {report["tokens"]:,} tokens in {report["steps"]:,} steps; {report["passes"]:,.2f} passes over the data |
| {loss["on"].capitalize()} loss | {loss["before"]:.3f} before, {loss["after"]:.3f} after |
| Difference from the checkpoint's logits | {difference:.1e} of the largest |

Load it with `AutoModelForCausalLM` and `AutoTokenizer`. It was trained without a BOS token.
"""
