"""BERT on a CPU with no wasted arithmetic, for classifiers such as FineWeb-Edu's.

The pages of a batch lie end to end in one matrix, so nothing is spent on padding. The head reads only each page's first
token, so the last layer is computed for that token alone, which saves a twelfth of BERT-base.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.nn.functional import linear, scaled_dot_product_attention

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import Page


def supports(opened: Opened) -> bool:
    return type(opened.model).__name__ == "BertForSequenceClassification" and not opened.model.config.is_decoder


class _Layer:
    """A BERT layer whose matrix products run in `dtype`. Sums and norms stay in fp32, which costs little."""

    def __init__(self, layer: Any, dtype: torch.dtype) -> None:
        def weights(*linears: Any) -> tuple[torch.Tensor, torch.Tensor]:
            if len(linears) == 1:
                return linears[0].weight.to(dtype), linears[0].bias.to(dtype)
            return torch.cat([m.weight for m in linears]).to(dtype), torch.cat([m.bias for m in linears]).to(dtype)

        attention = layer.attention.self
        self.layer, self.dtype, self.heads = layer, dtype, attention.num_attention_heads
        self.qkv = weights(attention.query, attention.key, attention.value)
        self.out = weights(layer.attention.output.dense)
        self.up, self.down = weights(layer.intermediate.dense), weights(layer.output.dense)

    def __call__(self, x: torch.Tensor, runs: list[tuple[int, int]]) -> torch.Tensor:
        """`runs` gives (pages, length) for each stretch of equally long pages, which attend in one call."""
        qkv = linear(x.to(self.dtype), *self.qkv)
        attended = []
        for part, (pages, length) in zip(qkv.split([p * n for p, n in runs]), runs, strict=True):
            query, key, value = part.view(pages, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
            attended.append(scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(len(part), -1))
        x = self.layer.attention.output.LayerNorm(x + linear(torch.cat(attended), *self.out))
        inner = self.layer.intermediate.intermediate_act_fn(linear(x.to(self.dtype), *self.up))
        return self.layer.output.LayerNorm(x + linear(inner, *self.down))


def _first_tokens(layer: Any, pages: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return a layer's output for each page's first token, in fp32.

    With a single query, keys and values need not be projected for every token: the query is projected back through the
    key matrix, and the value matrix is applied after averaging. The key bias cancels in the softmax.
    """
    attention = layer.attention.self
    heads, size = attention.num_attention_heads, attention.attention_head_size
    first = torch.stack([page[0] for page in pages])
    queries = attention.query(first).view(-1, heads, size) * size**-0.5
    probes = torch.einsum("phs,hsw->phw", queries, attention.key.weight.view(heads, size, -1))
    means = torch.stack([(probe @ page.T).softmax(-1) @ page for probe, page in zip(probes, pages, strict=True)])
    attended = torch.einsum("phw,hsw->phs", means, attention.value.weight.view(heads, size, -1))
    x = layer.attention.output(attended.flatten(1) + attention.value.bias, first)
    return layer.output(layer.intermediate(x), x)


class Unpadded:
    def __init__(self, opened: Opened, dtype: torch.dtype) -> None:
        self.bert, self.classifier = opened.model.bert, opened.model.classifier
        *layers, self.last = self.bert.encoder.layer
        self.layers = [_Layer(layer, dtype) for layer in layers]

    def __call__(self, pages: Sequence[Page]) -> torch.Tensor:
        def joined(arrays: list[np.ndarray]) -> torch.Tensor:
            return torch.from_numpy(np.concatenate(arrays))[None]

        lengths = [len(page.ids) for page in pages]
        x = self.bert.embeddings(
            input_ids=joined([page.ids for page in pages]),
            token_type_ids=joined([np.zeros_like(page.ids) if page.types is None else page.types for page in pages]),
            position_ids=joined([np.arange(length) for length in lengths]),
        )[0]
        runs = [(len(list(same)), length) for length, same in groupby(lengths)]
        for layer in self.layers:
            x = layer(x, runs)
        return self.classifier(self.bert.pooler(_first_tokens(self.last, x.split(lengths))[:, None]))
