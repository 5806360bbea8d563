"""BERT and its kin in torch, on pages that lie end to end."""

import copy
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import TOKENS_A_BATCH, Page, send
from tokenmill.score.bert import Body, head_of, lay_out


class EndToEnd:
    """Each run of equally long pages attends in one call. Only the cheap steps see the pages padded."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        self.runs = [(len(list(same)), length) for length, same in groupby(lengths)]
        self.longest = max(lengths)
        self.bounds = send(np.cumsum([0, *lengths], dtype=np.int32), device)
        starts, sizes = self.bounds[:-1, None], self.bounds.diff()[:, None]
        places = torch.arange(self.longest, device=device)
        self.is_real = (places < sizes)[:, None]
        self.rows = starts + places.minimum(sizes - 1)
        self.shares = self.is_real / sizes[:, None]

    def attend(self, qkv: Tensor) -> Tensor:
        attended = []
        for part, run in zip(qkv.split([pages * length for pages, length in self.runs]), self.runs, strict=True):
            query, key, value = part.unflatten(0, run).permute(2, 0, 3, 1, 4)
            attended.append(scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(len(part), -1))
        return torch.cat(attended) if len(attended) > 1 else attended[0]

    def firsts(self, x: Tensor) -> Tensor:
        return x[self.rows[:, 0]]

    def means(self, x: Tensor) -> Tensor:
        return (self.shares @ x[self.rows])[:, 0]

    def probe(self, probes: Tensor, x: Tensor) -> Tensor:
        pages = x[self.rows]
        return (probes @ pages.mT).where(self.is_real, -torch.inf).softmax(-1) @ pages


class VariableLength(EndToEnd):
    """All pages attend in one FlashAttention kernel, which needs CUDA and bf16."""

    def attend(self, qkv: Tensor) -> Tensor:
        query, key, value = qkv.unbind(1)
        attended = varlen_attn(query, key, value, self.bounds, self.bounds, self.longest, self.longest)
        assert isinstance(attended, Tensor)
        return attended.flatten(1)


class Unpadded:
    def __init__(self, opened: Opened, device: torch.device, dtype: torch.dtype, layout: type[EndToEnd]) -> None:
        # The opened model stays on the CPU: it is the gate's reference.
        self.model = opened.model if device.type == "cpu" else copy.deepcopy(opened.model).to(device)
        self.body, self.head = Body(self.model, dtype), head_of(self.model)
        self.device, self.layout, self.budget = device, layout, TOKENS_A_BATCH[device.type]

    def __call__(self, pages: Sequence[Page]) -> Tensor:
        layout = self.layout([len(page.ids) for page in pages], self.device)
        return self.head(self.body(send(lay_out(self.model, pages), self.device), layout))
