"""The path for any architecture: the model's own forward pass, on a padded batch."""

import copy
from collections.abc import Sequence
from typing import Any

import torch

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import Page, pad


class Padded:
    def __init__(self, opened: Opened, device: torch.device, dtype: torch.dtype, budget: int) -> None:
        # The opened model stays as it is, in fp32 on the CPU: it is the gate's reference.
        unchanged = dtype == torch.float32 and device.type == "cpu"
        self.model = opened.model if unchanged else copy.deepcopy(opened.model).to(device)
        self.device, self.budget = device, budget
        # Decoders find a page's last token by the id in their config.
        pad_id = getattr(opened.model.config, "pad_token_id", None)
        self.pad_id = (opened.tokenizer.pad_token_id or 0) if pad_id is None else pad_id
        if dtype != torch.float32:
            _lower_the_body(self.model, dtype)

    def __call__(self, pages: Sequence[Page]) -> torch.Tensor:
        return self.model(**pad(pages, self.pad_id, self.device)).logits


def _lower_the_body(model: Any, dtype: torch.dtype) -> None:
    """Lower the precision of all but the head. bf16 has only 128 values between 2 and 4, too few for a score."""
    heads = [child for child in model.children() if child is not model.base_model]
    if (pooler := getattr(model.base_model, "pooler", None)) is not None:
        heads.append(pooler)
    in_head = {id(weight) for module in heads for weight in module.parameters()}
    # Parameters only: buffers, such as rope frequencies, need their precision.
    for weight in model.base_model.parameters():
        if id(weight) not in in_head and weight.is_floating_point():
            weight.data = weight.data.to(dtype)
    for module in heads:
        module.register_forward_pre_hook(_inputs_to_fp32)


def _inputs_to_fp32(_: torch.nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.float() if isinstance(x, torch.Tensor) and x.is_floating_point() else x for x in inputs)
