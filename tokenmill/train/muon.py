"""Muon (Jordan et al., 2024): momentum, made orthogonal before it is applied.

torch's own always works in bf16, which some CPUs emulate slowly, and has every process do all of the work. Its result
with `adjust_lr_fn="match_rms_adamw"` is what this gives, so a learning rate means about the same as with AdamW.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as distributed

from tokenmill.train import shards

_MOMENTUM = 0.95
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
# The root mean square of a typical AdamW update (Liu et al., 2025).
_ADAMW_RMS = 0.2


def _orthogonal(matrix: torch.Tensor) -> torch.Tensor:
    """Bring all singular values near 1, by Newton-Schulz iteration."""
    a, b, c = _COEFFICIENTS
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / wide.norm().clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return (wide.T if tall else wide).contiguous()


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Sequence[torch.Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        # By shape, so that the processes get equal work in each round.
        super().__init__(sorted(matrices, key=lambda each: each.shape), {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    def _direction(self, matrix: torch.Tensor) -> torch.Tensor:
        assert matrix.grad is not None
        if "momentum" not in (state := self.state[matrix]):
            state["momentum"] = torch.zeros_like(matrix)
        state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
        return shards.whole(matrix.grad.lerp(state["momentum"], _MOMENTUM).to(self._dtype))

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        rank, processes = (
            (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)
        )
        for start in range(0, len(group["params"]), processes):
            # In a round, each process does one matrix and sends it to the others.
            matrices = group["params"][start : start + processes]
            updates = list(map(self._direction, matrices))
            if rank < len(updates):
                updates[rank] = _orthogonal(updates[rank])
            for owner, (matrix, update) in enumerate(zip(matrices, updates, strict=True)):
                if processes > 1:
                    distributed.broadcast(update, owner)
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(shards.like(update, matrix), alpha=group["lr"] * _ADAMW_RMS * max(matrix.shape) ** 0.5)
