"""Making a litgpt model, and saving it as a litgpt checkpoint."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import torch
from litgpt import GPT, Config
from litgpt.utils import save_config

from tokenmill.errors import UserError

# A GPU multiplies matrices fastest when their sides are multiples of this.
_VOCABULARY_MULTIPLE = 128
_INITIAL_SPREAD = 0.02


def new_model(architecture: dict[str, Any], token_ids: int, tie_embeddings: bool) -> GPT:
    """Return a model with random weights. Unless overridden, its vocabulary is the tokenizer's and not the name's."""
    vocabulary = {"vocab_size": token_ids, "padded_vocab_size": None, "padding_multiple": _VOCABULARY_MULTIPLE}
    config = Config.from_name(**vocabulary | architecture)
    if config.vocab_size < token_ids:
        raise UserError(
            f"`architecture` has room for {config.vocab_size:,} token ids, but the dataset's tokenizer has "
            f"{token_ids:,}. Remove vocab_size and padded_vocab_size, and the model follows the tokenizer."
        )
    model = GPT(config)
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding):
            # As in GPT-2, what writes to the residual stream starts smaller in a deeper model.
            shrink = math.sqrt(2 * model.config.n_layer) if name.endswith(".proj") else 1
            torch.nn.init.normal_(module.weight, std=_INITIAL_SPREAD / shrink)
            if isinstance(module, torch.nn.Linear) and module.bias is not None:
                torch.nn.init.zeros_(module.bias)
    if tie_embeddings:
        model.lm_head.weight = model.transformer.wte.weight
    return model


def save_model(model: GPT, folder: Path) -> None:
    """Save without the vocabulary's padding. The loss never saw those rows, so sampling must not see them either."""
    size = model.config.vocab_size
    state = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    for name in ("transformer.wte.weight", "lm_head.weight"):
        state[name] = state[name][:size].clone()
    if model.lm_head.weight is model.transformer.wte.weight:
        state["lm_head.weight"] = state["transformer.wte.weight"]
    torch.save(state, folder / "lit_model.pth")
    save_config(dataclasses.replace(model.config, padded_vocab_size=size), folder)
