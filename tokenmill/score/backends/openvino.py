"""The OpenVINO back end, for a CPU.

Each thread works through requests of its own, which beats sharing one request between threads, and makes a score
independent of their number. A request holds only pages of one length, so it needs neither padding nor a mask.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tokenmill import hardware
from tokenmill.classifier.folder import Opened
from tokenmill.classifier.head import EncoderWithHead, features
from tokenmill.classifier.pages import Forward, Page, pad
from tokenmill.score.backends import int8
from tokenmill.score.bert import Body, head_of, lay_out
from tokenmill.score.choice import Choice

# Merely importing openvino reports to Intel, unless this is set before.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import openvino

VERSION = str(openvino.__version__)
_FILE = "openvino.xml"
# Short pages share a request up to this size, lest each of them read all the weights from memory.
_TOKENS_A_REQUEST = 512
# Threads wait for each other at the end of a batch. At this size that costs under 1%.
_TOKENS_A_THREAD = 32768
_CALIBRATION_PAGES = 8


class Stacked:
    """The layout of pages that have one length."""

    def __init__(self, pages: int, length: int) -> None:
        self.pages, self.length = pages, length

    def _apart(self, x: Tensor) -> Tensor:
        return x.view(self.pages, self.length, *x.shape[1:])

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (self._apart(part).transpose(1, 2) for part in (query, key, value))
        return scaled_dot_product_attention(query, key, value, scale=1.0).transpose(1, 2).flatten(2).flatten(0, 1)

    def firsts(self, x: Tensor) -> Tensor:
        return self._apart(x)[:, 0]

    def means(self, x: Tensor) -> Tensor:
        return self._apart(x).mean(1)

    def probe(self, probes: Tensor, x: Tensor) -> Tensor:
        pages = self._apart(x)
        return (probes @ pages.transpose(1, 2)).softmax(-1) @ pages


class _Bert(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.body = Body(model)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.body(tokens.flatten(1), Stacked(tokens.shape[1], tokens.shape[2]))


class _Stock(nn.Module):
    """Any other architecture's own forward pass, on one page."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, tokens: Tensor) -> Tensor:
        inputs = {name: tokens[at] for at, name in enumerate(self.names)}
        if isinstance(self.model, EncoderWithHead):
            return features(self.model.base_model, inputs)
        return self.model(**inputs).logits


def _inputs(opened: Opened, choice: Choice, pages: Sequence[Page]) -> np.ndarray:
    """Return (kinds of input, pages, length)."""
    if choice.method == "single":
        return torch.stack([*pad(pages, 0, hardware.CPU).values()]).numpy()
    return lay_out(opened.model, pages).reshape(3, len(pages), -1)


@torch.no_grad()
def build(opened: Opened, choice: Choice, pages: Sequence[Page], folder: Path) -> None:
    examples = [torch.from_numpy(_inputs(opened, choice, [page])) for page in pages[:_CALIBRATION_PAGES]]
    module: nn.Module
    if choice.method == "single":
        module = _Stock(opened.model, [*pad(pages[:1], 0, hardware.CPU)])
    else:
        module = bert = _Bert(opened.model)
        if choice.scales:
            int8.quantize(bert.body, lambda: list(map(bert, examples)), by_token=choice.scales == "token")
    shape = [len(examples[0]), 1 if choice.method == "single" else -1, -1]
    with warnings.catch_warnings(action="ignore"):
        # The tracer warns of all that might not hold for other pages. The gate tries other pages.
        try:
            model = openvino.convert_model(module.eval(), example_input=examples[0], input=[shape])
        except (openvino.frontend.OpConversionFailure, openvino.frontend.GeneralFailure) as error:
            raise RuntimeError(f"OpenVINO cannot convert it: {' '.join(str(error).split())[-200:]}") from None
    if choice.method == "single":
        _keep_in_fp32(model, opened.model)
    openvino.save_model(model, folder / _FILE, compress_to_fp16=False)


def _keep_in_fp32(converted: Any, model: Any) -> None:
    """Mark the head, and what follows it. bf16 has only 128 values between 2 and 4, too few for a score."""
    heads = tuple(f"__module.model.{name}" for name, child in model.named_children() if child is not model.base_model)
    marked = set[str]()
    for node in converted.get_ordered_ops():
        inputs = {each.get_node().get_name() for each in node.input_values()}
        if node.get_friendly_name().startswith(heads) or inputs & marked:
            marked.add(node.get_name())
            node.get_rt_info()["precise_0"] = ""


def load(opened: Opened, choice: Choice, device: torch.device, folder: Path, one_at_a_time: bool) -> Forward:
    return _Compiled(opened, choice, folder, one_at_a_time)


class _Compiled:
    def __init__(self, opened: Opened, choice: Choice, folder: Path, one_at_a_time: bool) -> None:
        threads = torch.get_num_threads()
        # Groups are quantized by OpenVINO itself, which it does only between fp32 layers.
        in_bf16 = choice.precision == "bf16" or (choice.scales == "token" and hardware.has_bf16(hardware.CPU))
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if in_bf16 else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": int8.GROUP if choice.scales == "group" else 0,
            "NUM_STREAMS": 1 if one_at_a_time else threads,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_HYPER_THREADING": True,
            # By default, every job on a machine would pin its threads to the same first cores.
            "ENABLE_CPU_PINNING": False,
        }
        compiled = openvino.Core().compile_model(folder / _FILE, "CPU", settings)
        self.queue = openvino.AsyncInferQueue(compiled, 2 * threads)
        self.queue.set_callback(_keep_output)
        self.opened, self.choice, self.budget = opened, choice, threads * _TOKENS_A_THREAD
        has_head = choice.method == "single" and not isinstance(opened.model, EncoderWithHead)
        self.head: Callable[[Tensor], Tensor] = nn.Identity() if has_head else head_of(opened.model)

    def _requests(self, pages: Sequence[Page]) -> Iterator[list[Page]]:
        for length, group in groupby(pages, lambda page: len(page.ids)):
            alike, most = list(group), 1 if self.choice.method == "single" else max(1, _TOKENS_A_REQUEST // length)
            yield from (alike[at : at + most] for at in range(0, len(alike), most))

    def __call__(self, pages: Sequence[Page]) -> Tensor:
        outputs: list[list[np.ndarray]] = []
        try:
            for request in self._requests(pages):
                outputs.append([])
                self.queue.start_async([_inputs(self.opened, self.choice, request)], outputs[-1])
        finally:
            self.queue.wait_all()
        return self.head(torch.from_numpy(np.concatenate([output for (output,) in outputs])))


def _keep_output(request: Any, outputs: list[np.ndarray]) -> None:
    outputs.append(request.get_output_tensor().data.copy())
