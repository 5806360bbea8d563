"""BERT's matrix products in int8, written so that OpenVINO recognises them.

A few channels of BERT's activations are tens of times larger than the rest, and would take all 8 bits. So each channel
is first centred, and then hands half of its spread over to the weights. Neither step changes the product.
"""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from tokenmill import hardware
from tokenmill.score.bert import Body

GROUP = 32
_TINY = 1e-6


def _largest_weight(by_token: bool) -> int:
    """Without VNNI, pairs of products are summed in 16 bits, which overflow unless the weights leave a bit unused."""
    return 63 if by_token and not any("vnni" in name for name in hardware.instructions()) else 127


class _Int8Linear(nn.Module):
    def __init__(self, linear: nn.Linear, seen: Tensor, by_token: bool) -> None:
        """`seen` holds, for each of some pages, the mean, variance, minimum and maximum of each input channel."""
        super().__init__()
        means, variances, lows, highs = seen.unbind(1)
        self.by_token, self.mean = by_token, means.mean(0)
        if by_token:
            spread = torch.maximum(highs.amax(0) - self.mean, self.mean - lows.amin(0))
        else:
            spread = (variances + (means - self.mean) ** 2).mean(0).sqrt()
        # A channel that these pages hardly use may be large on others.
        spread = spread.clamp(min=max(_TINY, 0.1 * spread.median().item()))
        self.shrink = (linear.weight.abs().amax(0).clamp(min=_TINY) / spread).sqrt()
        weight = linear.weight / self.shrink
        self.scale = weight.abs().amax(1, keepdim=True).clamp(min=_TINY) / _largest_weight(by_token)
        self.weight = (weight / self.scale).round().to(torch.int8)
        self.bias = linear.bias + linear.weight @ self.mean

    def forward(self, x: Tensor) -> Tensor:
        x, weight = (x - self.mean) * self.shrink, self.weight.float() * self.scale
        if not self.by_token:
            return nn.functional.linear(x, weight, self.bias)
        largest = x.abs().amax(-1, keepdim=True) + _TINY
        x = torch.fake_quantize_per_tensor_affine(x / largest, 1 / 127, 0, -128, 127)
        return nn.functional.linear(x, weight) * largest + self.bias


def quantize(body: Body, run_pages: Callable[[], object], by_token: bool) -> None:
    """Replace the body's large layers, having watched their inputs during `run_pages`."""
    layers = {getattr(block, name): (block, name) for block in body.full_blocks for name in block.PRODUCTS}
    seen = defaultdict(list)

    def watch(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        seen[layer].append(torch.stack([x.mean(0), x.var(0, correction=0), x.amin(0), x.amax(0)]))

    for layer in layers:
        layer.register_forward_pre_hook(watch)
    run_pages()
    for layer, (block, name) in layers.items():
        setattr(block, name, _Int8Linear(layer, torch.stack(seen[layer]), by_token))
