"""Our head on a stock encoder: a linear model on the mean of every layer, then a calibration curve.

Means of all layers reach Spearman 0.69 on FineWeb grades with MiniLM, where the last layer alone gives 0.62.
"""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file

VERSION = 1
HEAD_FILE = "head.safetensors"


def features(encoder: Any, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    """Return for each page the mean over its tokens of each layer's output, side by side, in fp32."""
    mask = inputs["attention_mask"].unsqueeze(-1).float()
    layers = encoder(**inputs, output_hidden_states=True).hidden_states
    return torch.cat([(layer.float() * mask).sum(1) for layer in layers], dim=1) / mask.sum(1)


class Head(torch.nn.Module):
    """`raw` and `calibrated` are the knots of a rising curve, which goes on with slope 1 beyond its ends."""

    mean: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    raw: torch.Tensor
    calibrated: torch.Tensor

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        super().__init__()
        for name in ("mean", "weight", "bias", "raw", "calibrated"):
            self.register_buffer(name, tensors[name].float().contiguous())

    def forward(self, pooled: torch.Tensor) -> torch.Tensor:
        score = (pooled - self.mean) @ self.weight + self.bias
        inside = score.clamp(self.raw[0], self.raw[-1])
        right = torch.searchsorted(self.raw, inside).clamp(1, len(self.raw) - 1)
        share = (inside - self.raw[right - 1]) / (self.raw[right] - self.raw[right - 1])
        return torch.lerp(self.calibrated[right - 1], self.calibrated[right], share) + (score - inside)

    def save(self, folder: Path) -> None:
        save_file(self.state_dict(), folder / HEAD_FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(load_file(folder / HEAD_FILE))


class EncoderWithHead(torch.nn.Module):
    """Behaves like a transformers sequence classifier with one output."""

    def __init__(self, encoder: Any, head: Head) -> None:
        super().__init__()
        self.base_model, self.head, self.config = encoder, head, encoder.config

    def forward(self, **inputs: torch.Tensor) -> SimpleNamespace:
        return SimpleNamespace(logits=self.head(features(self.base_model, inputs)).unsqueeze(1))
