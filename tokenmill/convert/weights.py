"""Weights under litgpt's names and under transformers'. litgpt's own converters go by the model's name."""

import re
from copy import deepcopy
from typing import Any

import torch
import transformers

from tokenmill.convert import checkpoint, family
from tokenmill.convert.checkpoint import Weights

# In each, `{}` stands for the layer.
_LLAMA = {
    "transformer.wte": "model.embed_tokens",
    "transformer.h.{}.norm_1": "model.layers.{}.input_layernorm",
    "transformer.h.{}.attn.qkv": "model.layers.{}.self_attn",
    "transformer.h.{}.attn.norm_q": "model.layers.{}.self_attn.q_norm",
    "transformer.h.{}.attn.norm_k": "model.layers.{}.self_attn.k_norm",
    "transformer.h.{}.attn.proj": "model.layers.{}.self_attn.o_proj",
    "transformer.h.{}.norm_2": "model.layers.{}.post_attention_layernorm",
    "transformer.h.{}.mlp.fc_1": "model.layers.{}.mlp.gate_proj",
    "transformer.h.{}.mlp.fc_2": "model.layers.{}.mlp.up_proj",
    "transformer.h.{}.mlp.proj": "model.layers.{}.mlp.down_proj",
    "transformer.ln_f": "model.norm",
    "lm_head": "lm_head",
}
_NEOX = {
    "transformer.wte": "gpt_neox.embed_in",
    "transformer.h.{}.norm_1": "gpt_neox.layers.{}.input_layernorm",
    "transformer.h.{}.attn.qkv": "gpt_neox.layers.{}.attention.query_key_value",
    "transformer.h.{}.attn.proj": "gpt_neox.layers.{}.attention.dense",
    "transformer.h.{}.norm_2": "gpt_neox.layers.{}.post_attention_layernorm",
    "transformer.h.{}.mlp.fc": "gpt_neox.layers.{}.mlp.dense_h_to_4h",
    "transformer.h.{}.mlp.proj": "gpt_neox.layers.{}.mlp.dense_4h_to_h",
    "transformer.ln_f": "gpt_neox.final_layer_norm",
    "lm_head": "embed_out",
}


def as_transformers(config: Any, state: Weights, more: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a litgpt checkpoint as a transformers model, and the fields of its config, which include `more`."""
    fields: dict[str, Any] = (
        family.transformers_config(config) | more | {"tie_word_embeddings": checkpoint.is_tied(state)}
    )
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**deepcopy(fields)))
    model.load_state_dict(to_transformers(state, config, fields["model_type"]), assign=True)
    model.tie_weights()
    # Its table is no weight, so nothing has been put in its place.
    model.base_model.rotary_emb = type(model.base_model.rotary_emb)(model.config)
    return model.eval(), fields


def to_transformers(state: Weights, config: Any, model_type: str) -> Weights:
    names = _NEOX if model_type == "gpt_neox" else _LLAMA
    converted = {}
    for key, tensor in state.items():
        module, kind = key.rsplit(".", 1)
        name = _renamed(module, names)
        if module in ("transformer.wte", "lm_head"):
            # Rows beyond the vocabulary would let the model generate ids that no tokenizer can decode.
            converted[f"{name}.{kind}"] = tensor[: config.vocab_size]
        elif not module.endswith(".qkv"):
            converted[f"{name}.{kind}"] = tensor
        elif model_type == "gpt_neox":
            # litgpt stores all queries, then all keys, then all values. GPT-NeoX stores the three head by head.
            converted[f"{name}.{kind}"] = tensor.unflatten(0, (3, config.n_head, -1)).transpose(0, 1).flatten(0, 2)
        else:
            heads = (config.n_head, config.n_query_groups, config.n_query_groups)
            for letter, part in zip("qkv", tensor.split([count * config.head_size for count in heads]), strict=True):
                converted[f"{name}.{letter}_proj.{kind}"] = part.clone()
    return converted


def to_litgpt(state: Weights, config: Any, model_type: str) -> Weights:
    names = {theirs: ours for ours, theirs in (_NEOX if model_type == "gpt_neox" else _LLAMA).items()}
    converted = {}
    for key, tensor in state.items():
        module, kind = key.rsplit(".", 1)
        if module.endswith((".k_proj", ".v_proj")):
            continue
        if module.endswith(".q_proj"):
            module = module.removesuffix(".q_proj")
            tensor = torch.cat([state[f"{module}.{letter}_proj.{kind}"] for letter in "qkv"])
        elif module.endswith(".query_key_value"):
            tensor = tensor.unflatten(0, (config.n_head, 3, -1)).transpose(0, 1).flatten(0, 2)
        converted[f"{_renamed(module, names)}.{kind}"] = tensor
    return converted


def _renamed(module: str, names: dict[str, str]) -> str:
    return names[re.sub(r"\.\d+\.", ".{}.", module)].format(*re.findall(r"\.(\d+)\.", module))
