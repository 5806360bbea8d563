"""One optimiser step, and one validation. Either loss is a mean over learned tokens, however the batch is cut up."""

from collections.abc import Iterator, Sequence

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment
from litgpt import GPT

from tokenmill import hardware
from tokenmill.config.schema import Train
from tokenmill.pack.blocks import NOT_LEARNED, Blocks
from tokenmill.train.batches import batch_of

# The default size of a micro-batch. Its logits take 4 bytes x these tokens x the vocabulary, about three times over.
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 8192}


class Trainer:
    def __init__(self, model: GPT, train: Train, micro_batch_size: int | None) -> None:
        self.device = hardware.claim(hardware.best_device())
        auto = "bf16" if hardware.has_bf16(self.device) else "fp32"
        self.precision = auto if train.precision == "auto" else train.precision
        self.micro_batch_size = micro_batch_size or max(1, _TOKENS_AT_ONCE[self.device.type] // model.max_seq_length)
        self._vocab_size, self._max_grad_norm = model.config.vocab_size, train.max_grad_norm
        self._fabric = Fabric(
            accelerator=self.device.type,
            devices=1 if self.device.index is None else [self.device.index],
            precision="bf16-mixed" if self.precision == "bf16" else "32-true",
            # Otherwise Fabric takes the ranks of a surrounding SLURM job for its own.
            plugins=[LightningEnvironment()],
        )
        self._model = self._fabric.setup_module(model)
        groups = [
            {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": train.weight_decay},
            {"params": [p for p in model.parameters() if p.dim() <= 1], "weight_decay": 0.0},
        ]
        optimizer = self._fabric.setup_optimizers(torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True))
        assert isinstance(optimizer, torch.optim.Optimizer)
        self._optimizer = optimizer

    def _summed_losses(self, inputs: torch.Tensor, targets: torch.Tensor) -> Iterator[torch.Tensor]:
        for some, their in zip(inputs.split(self.micro_batch_size), targets.split(self.micro_batch_size), strict=True):
            logits = self._model(self._fabric.to_device(some))[..., : self._vocab_size]
            yield torch.nn.functional.cross_entropy(
                logits.flatten(0, 1).float(), self._fabric.to_device(their).flatten(), reduction="sum"
            )

    def step(self, inputs: torch.Tensor, targets: torch.Tensor, rate: float) -> tuple[float, float, int]:
        """Return the loss before the update, the gradient's norm before clipping, and the number of learned tokens."""
        learned = int((targets != NOT_LEARNED).sum())
        total = torch.zeros((), device=self._fabric.device)
        for summed in self._summed_losses(inputs, targets):
            loss = summed / max(learned, 1)
            self._fabric.backward(loss)
            total += loss.detach()
        norm = torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._max_grad_norm)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        return float(total), float(norm), learned

    @torch.no_grad()
    def loss(self, blocks: Blocks, indexes: Sequence[int]) -> float | None:
        """Return the loss on some blocks, or None if they hold nothing to learn."""
        total, learned = 0.0, 0
        for start in range(0, len(indexes), self.micro_batch_size):
            inputs, targets = batch_of(blocks, indexes[start : start + self.micro_batch_size])
            total += float(sum(self._summed_losses(inputs, targets)))
            learned += int((targets != NOT_LEARNED).sum())
        return total / learned if learned else None
