"""A transformers config as a litgpt Config. litgpt's own importer looks the model's name up in its catalogue."""

from typing import Any

from litgpt import Config

from tokenmill.convert.family import transformers_config
from tokenmill.errors import UserError

# Spellings of one function.
_TANH_GELU = ("gelu_pytorch_tanh", "gelu_new", "gelu_fast")
# Version 4's spellings, which transformers has already folded into rope_parameters.
_OLD_ROPE = ("rope_theta", "rope_scaling", "rotary_pct", "rotary_emb_base")


def litgpt_config(source: Any) -> Config:
    """Refuse whatever would not come back unchanged from an export: a short text's logits need not show it."""
    rope = dict(source.rope_parameters)
    config = Config(
        # litgpt picks the kind of norm from some names, and none of these is among them.
        name=source.model_type,
        block_size=source.max_position_embeddings,
        vocab_size=source.vocab_size,
        padded_vocab_size=source.vocab_size,
        n_layer=source.num_hidden_layers,
        n_embd=source.hidden_size,
        n_head=source.num_attention_heads,
        intermediate_size=source.intermediate_size,
        rope_base=rope["rope_theta"],
        rope_adjustments=_rope_adjustments(rope),
        **(_neox(source) if source.model_type == "gpt_neox" else _llama_like(source)),
    )
    given = source.to_dict() | {"rope_parameters": {key: value for key, value in rope.items() if key != "type"}}
    if source.hidden_act in _TANH_GELU:
        given["hidden_act"] = _TANH_GELU[0]
    for key, value in transformers_config(config).items():
        if key not in ("model_type", *_OLD_ROPE) and given.get(key, value) not in (value, None):
            raise _refusal(key, given[key])
    if "sliding_attention" in (given.get("layer_types") or ()):
        raise _refusal("use_sliding_window", True)
    return config


def _refusal(key: str, value: object) -> UserError:
    return UserError(f"its config.json has {key}: {value}, which tokenmill cannot train")


def _rope_adjustments(rope: dict[str, Any]) -> dict[str, Any] | None:
    if rope["rope_type"] == "linear":
        return {"factor": rope["factor"]}
    if rope["rope_type"] == "llama3":
        factors = {key: rope[key] for key in ("factor", "low_freq_factor", "high_freq_factor")}
        return factors | {"original_max_seq_len": rope["original_max_position_embeddings"]}
    return None


def _neox(source: Any) -> dict[str, Any]:
    if not source.attention_bias:
        raise _refusal("attention_bias", False)
    return {
        "norm_eps": source.layer_norm_eps,
        "parallel_residual": source.use_parallel_residual,
        "rotary_percentage": source.rope_parameters.get("partial_rotary_factor", 1.0),
        "gelu_approximate": "tanh" if source.hidden_act in _TANH_GELU else "none",
    }


def _llama_like(source: Any) -> dict[str, Any]:
    return {
        "norm_class_name": "RMSNorm",
        "mlp_class_name": "LLaMAMLP",
        "parallel_residual": False,
        "rotary_percentage": 1.0,
        "norm_eps": source.rms_norm_eps,
        "n_query_groups": source.num_key_value_heads,
        "head_size": getattr(source, "head_dim", None),
        "bias": source.model_type == "llama" and source.attention_bias,
        "attn_bias": source.model_type == "qwen2",
        "norm_qk": source.model_type == "qwen3",
        "sliding_window_size": source.sliding_window if source.model_type == "mistral" else None,
    }
