"""A change of dtype, and what it costs. Logits are computed in fp32 throughout: some CPUs emulate the others slowly."""

from contextlib import ExitStack
from typing import Any

import torch

from tokenmill.convert import gate
from tokenmill.errors import UserError
from tokenmill.export.weights import stored_tensors
from tokenmill.progress import log

# The mean KL divergence of the next token's distribution from the source's, in nats: about what the loss gains.
NOTABLE_DIVERGENCE, MOST_DIVERGENCE = 0.01, 0.1
_FP16_MOST = torch.finfo(torch.float16).max


def round_weights(model: Any, dtype: torch.dtype) -> None:
    for name, tensor in stored_tensors(model).items():
        for part in tensor.data.view(-1).split(2**20):
            if ((rounded := part.to(dtype)).isinf() & part.isfinite()).any():
                largest = float(tensor.data.nan_to_num(posinf=0, neginf=0).abs_().max())
                raise UserError(f"{name} holds {largest:.3g}, which overflows fp16's {_FP16_MOST:,.0f}. Use bf16")
            part.copy_(rounded)


def require_fp16_range(model: Any, sample: list[int]) -> None:
    """A model trained in bf16 may have small weights, and yet activations that fp16 turns into infinity."""

    def watch(name: str) -> Any:
        def check(_: object, given: tuple[Any, ...], made: Any) -> None:
            for each in (*given[:1], made):
                if torch.is_tensor(each) and each.numel() and (largest := float(each.abs().max())) > _FP16_MOST:
                    raise UserError(f"a value in {name} reaches {largest:.3g}, which overflows fp16. Use bf16")

        return check

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not any(module.children()) and any(True for _ in module.parameters()):
                hooks.enter_context(module.register_forward_hook(watch(name)))
        gate.logits_of(model, sample)


def check_divergence(rounded: torch.Tensor, source: torch.Tensor, dtype: str) -> float:
    by_position = (
        torch.nn.functional.kl_div(ours.log_softmax(-1), theirs.log_softmax(-1), reduction="sum", log_target=True)
        for ours, theirs in zip(rounded, source, strict=True)
    )
    divergence = max(float(sum(by_position)) / len(source), 0.0)
    cost = f"{dtype} moves its predictions by {divergence:.2g} nats a token"
    if not divergence <= MOST_DIVERGENCE:
        raise UserError(f"{cost}; {MOST_DIVERGENCE} is allowed. Use `dtype: auto`")
    if divergence > NOTABLE_DIVERGENCE:
        log.warning(f"warning: {cost}. `dtype: auto` keeps them as they are.")
    return divergence
