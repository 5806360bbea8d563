"""Finding the model that the user means, and loading it."""

import re
from pathlib import Path
from typing import Any

import torch

from tokenmill import layout
from tokenmill.convert import checkpoint, gate, weights
from tokenmill.errors import UserError, suggest
from tokenmill.fetch.models import cached_folder
from tokenmill.plan.models import is_transformers
from tokenmill.progress import log
from tokenmill.train.job import points_in


def find_model(name: str) -> Path:
    """A model of this project comes before a folder or a Hub id of the same name."""
    if not re.fullmatch(layout.NAME, name):
        return cached_folder(name, "checkpoint")
    final, exported = layout.path(layout.CHECKPOINT, model=name), layout.path(layout.MODEL, model=name)
    runs = Path().glob(layout.RESUME_POINTS.format(model=name, run="[!.]*"))
    points = sorted((point for run in runs for point in points_in(run)[-1:]), key=lambda each: each.stat().st_mtime)
    if folder := next(filter(Path.is_dir, [final, *points[-1:], exported]), None):
        log.info(f"using {folder}")
        return folder
    try:
        return cached_folder(name, "checkpoint")
    except UserError as error:
        if Path(name).exists():
            raise
        trained = [each.name for each in final.parent.parent.glob("*") if each.name != name]
        raise UserError(f"no model {name!r} has been saved in {Path.cwd()}. {suggest(name, trained)} {error}") from None


def load_model(folder: Path, device: torch.device) -> Any:
    try:
        if is_transformers(folder):
            return gate.load_whole(folder, torch.float32 if device.type == "cpu" else "auto").to(device)
        config = checkpoint.read_config(folder)
        state = checkpoint.as_model(config, checkpoint.read_weights(folder)).float().state_dict()
        return weights.as_transformers(config, state, {"bos_token_id": None, "eos_token_id": None})[0].to(device)
    except UserError as error:
        raise UserError(f"cannot generate with {folder}: {str(error).removesuffix('.')}.") from None
