"""A litgpt Config as a transformers config.json, chosen by what the model computes and not by its name.

This imports no torch, so planning calls it to refuse an architecture that could be trained but not exported.
"""

from typing import Any

from tokenmill.config import architecture
from tokenmill.errors import UserError

MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3", "gpt_neox")

# litgpt's switches that none of our families has. Each must be at its default.
_UNSUPPORTED = (
    *("norm_qk_type", "post_attention_norm", "post_mlp_norm", "shared_attention_norm", "norm_1", "norm_2"),
    *("attention_scores_scalar", "attention_logit_softcapping", "final_logit_softcapping", "latent_attention"),
    *("rope_interleave", "rope_local_base_freq", "rope_indices", "scale_embeddings", "lm_head_bias", "n_expert"),
)
_LLAMA3_ROPE = {"factor", "low_freq_factor", "high_freq_factor", "original_max_seq_len"}


def _require(config: Any, **values: Any) -> None:
    if wrong := [f"{key}: {getattr(config, key)}" for key, value in values.items() if getattr(config, key) != value]:
        raise _refusal(config, ", ".join(wrong))


def _refusal(config: Any, cause: str) -> UserError:
    return UserError(
        f"{config.name} cannot be exported to transformers with {cause}. "
        "Architectures that compute as Llama, Mistral, Qwen2, Qwen3 or GPT-NeoX can."
    )


def transformers_config(config: Any) -> dict[str, Any]:
    defaults = architecture.defaults()
    _require(config, **{key: getattr(defaults, key) for key in _UNSUPPORTED})
    # litgpt picks another kind of norm from these names.
    if {"RMSNorm": "Gemma", "LayerNorm": "OLMo"}[config.norm_class_name] in config.name:
        raise _refusal(config, "the norm that litgpt gives a model of this name")
    scaling = _rope_scaling(config)
    rope = {"rope_type": "default", "rope_theta": float(config.rope_base), **(scaling or {})}
    shared = {
        "vocab_size": config.vocab_size,
        "hidden_size": config.n_embd,
        "intermediate_size": config.intermediate_size,
        "num_hidden_layers": config.n_layer,
        "num_attention_heads": config.n_head,
        "max_position_embeddings": config.block_size,
        # transformers 5 reads the first; version 4 ignores it and reads the other two.
        "rope_parameters": rope,
        "rope_theta": rope["rope_theta"],
        "rope_scaling": scaling,
    }
    return shared | (_neox(config, rope) if config.mlp_class_name == "GptNeoxMLP" else _llama_like(config))


def _rope_scaling(config: Any) -> dict[str, Any] | None:
    given = dict(config.rope_adjustments or {})
    if set(given) <= {"factor"}:
        factor = float(given.get("factor", 1) * config.rope_condense_ratio)
        return None if factor == 1 else {"rope_type": "linear", "factor": factor}
    if set(given) != _LLAMA3_ROPE:
        raise _refusal(config, f"rope_adjustments: {given}")
    _require(config, rope_condense_ratio=1)
    return {"rope_type": "llama3", "original_max_position_embeddings": given.pop("original_max_seq_len"), **given}


def _neox(config: Any, rope: dict[str, Any]) -> dict[str, Any]:
    _require(config, norm_class_name="LayerNorm", bias=True, norm_qk=False, sliding_window_size=None)
    _require(config, n_query_groups=config.n_head, head_size=config.n_embd / config.n_head)
    return {
        "model_type": "gpt_neox",
        "hidden_act": "gelu" if config.gelu_approximate == "none" else "gelu_pytorch_tanh",
        "layer_norm_eps": config.norm_eps,
        "use_parallel_residual": config.parallel_residual,
        "rope_parameters": rope | {"partial_rotary_factor": config.rotary_percentage},
        "rotary_pct": config.rotary_percentage,
        "rotary_emb_base": config.rope_base,
    }


def _llama_like(config: Any) -> dict[str, Any]:
    _require(config, mlp_class_name="LLaMAMLP", norm_class_name="RMSNorm", parallel_residual=False, rotary_percentage=1)
    shared = {
        "hidden_act": "silu",
        "rms_norm_eps": config.norm_eps,
        "num_key_value_heads": config.n_query_groups,
        "head_dim": config.head_size,
    }
    if config.sliding_window_size:
        _require(config, bias=False, attn_bias=False, norm_qk=False, sliding_window_indices=[1] * config.n_layer)
        return shared | {"model_type": "mistral", "sliding_window": config.sliding_window_size}
    if config.norm_qk:
        _require(config, bias=False, attn_bias=False)
        return shared | {"model_type": "qwen3"}
    if config.attn_bias and not config.bias:
        return shared | {"model_type": "qwen2"}
    return shared | {"model_type": "llama", "attention_bias": config.bias, "mlp_bias": config.bias}
