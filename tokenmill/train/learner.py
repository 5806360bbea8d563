"""litgpt's layers under a forward pass of our own, which takes a mask and ends in the loss instead of in logits.

Of `GPT.forward` it leaves out only switches that `convert.family` refuses.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from litgpt import GPT, Config
from torch._dynamo.exc import ShortenTraceback

from tokenmill.errors import UserError, first_line
from tokenmill.train import loss
from tokenmill.train.batches import Batch


@contextmanager
def working_compiler() -> Iterator[None]:
    """Compute nodes often lack the C compiler or the Python headers that torch.compile needs."""
    try:
        yield
    except ShortenTraceback as error:
        cause = first_line(getattr(error, "inner_exception", error)).removesuffix(".")
        raise UserError(f"torch.compile failed: {cause}. `compile: false` avoids it, and redoes nothing.") from None


class Learner(torch.nn.Module):
    """Made without weights. Its parameters have litgpt's names; a tied model has no `lm_head`."""

    def __init__(self, config: Config, tied: bool, length: int, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        with torch.device("meta"):
            model = GPT(config)
        model.max_seq_length = length
        self.transformer, self.lm_head = model.transformer, None if tied else model.lm_head
        self._rope, self._dtype = model.rope_cache(device=device), dtype
        self._window = config.sliding_window_size if (config.sliding_window_size or length) < length else None
        self._softmax: loss.Softmax | None = None
        for block in self.transformer.h:
            # litgpt applies the window only when it is given no mask.
            block.attn.apply_sliding_window_attention = False

    def compile_parts(self) -> None:
        """Layer by layer, so that one compilation serves them all."""
        for block in self.transformer.h:
            block.compile(dynamic=False)
        self._softmax = loss.compiled_softmax_loss()

    def hidden(self, inputs: torch.Tensor, positions: torch.Tensor | None) -> torch.Tensor:
        places = torch.arange(inputs.shape[1], device=inputs.device)
        mask = None
        if positions is not None or self._window:
            back = places[:, None] - places
            reach = (places[None] if positions is None else positions).clamp(max=(self._window or len(places)) - 1)
            seen = (back >= 0) & (back <= reach[:, None, :, None])
            # In the type of the products, or each layer would make and keep a copy.
            mask = torch.zeros_like(seen, dtype=self._dtype).masked_fill_(~seen, -torch.inf)
        cos, sin = (table[places[None] if positions is None else positions] for table in self._rope)
        state = self.transformer.wte(inputs)
        for block in self.transformer.h:
            state = block(state, cos, sin, mask)
        return self.transformer.ln_f(state)

    def forward(self, batch: Batch) -> torch.Tensor:
        """Return the sum of the learned tokens' losses."""
        hidden = self.hidden(batch.inputs, batch.positions).flatten(0, 1).index_select(0, batch.learned)
        head = self.transformer.wte if self.lm_head is None else self.lm_head
        return loss.summed_loss(hidden.to(self._dtype), head.weight, batch.targets, self._softmax)
