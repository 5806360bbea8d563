"""A litgpt checkpoint's two files. Its config cannot say that the embeddings are tied, so ours share their storage."""

import pickle
from pathlib import Path

import torch
import yaml
from litgpt import GPT, Config
from litgpt.utils import save_config

from tokenmill.errors import UserError, first_line
from tokenmill.plan.models import LITGPT_CONFIG, LITGPT_WEIGHTS
from tokenmill.stored import read_json

EMBEDDINGS, HEAD = "transformer.wte.weight", "lm_head.weight"

Weights = dict[str, torch.Tensor]


def read_config(folder: Path) -> Config:
    try:
        return Config.from_file(folder / LITGPT_CONFIG)
    except (yaml.YAMLError, TypeError, ValueError, AttributeError, AssertionError) as error:
        raise UserError(f"litgpt cannot read {folder / LITGPT_CONFIG}: {first_line(error)}") from None


def read_weights(folder: Path) -> Weights:
    """Map the weights into memory, so that several processes hold them only once."""
    try:
        state = torch.load(folder / LITGPT_WEIGHTS, "cpu", mmap=True, weights_only=True)
    except (RuntimeError, pickle.UnpicklingError) as error:
        raise UserError(f"cannot read {folder / LITGPT_WEIGHTS}: {first_line(error)}") from None
    # `litgpt pretrain` saves its optimiser beside the model, and may keep the prefix that torch.compile adds.
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in state.get("model", state).items()}


def is_tied(weights: Weights) -> bool:
    return weights[HEAD].data_ptr() == weights[EMBEDDINGS].data_ptr()


def looks_tied(folder: Path, weights: Weights) -> bool:
    """For a checkpoint of litgpt's own. Only a config.json can speak of tying, and `litgpt finetune` copies that file
    and then unties."""
    stated = read_json(folder / "config.json") if (folder / "config.json").exists() else {}
    return stated.get("tie_word_embeddings", True) and torch.equal(weights[HEAD], weights[EMBEDDINGS])


def write(folder: Path, config: Config, weights: Weights) -> None:
    """Without a head of its own, the model is tied."""
    torch.save({HEAD: weights[EMBEDDINGS]} | weights, folder / LITGPT_WEIGHTS)
    save_config(config, folder)


def as_model(config: Config, weights: Weights) -> GPT:
    """Return stock litgpt's model around these very tensors."""
    with torch.device("meta"):
        model = GPT(config)
    try:
        model.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        cause = " ".join(str(error).partition("\n")[2].split())[:200]
        raise UserError(f"the weights do not fit the config. {cause}") from None
    model.cos, model.sin = model.rope_cache(device=torch.device("cpu"))
    return model.eval()
