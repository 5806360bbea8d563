"""The IREE back end: machine code for this very processor, compiled ahead of time for a few fixed lengths.

A page runs alone, padded to the next of them. That suits one short text at a time, not a corpus.
"""

import tempfile
import warnings
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import iree.compiler
import iree.runtime
import numpy as np
import torch
from iree.turbine import aot
from torch import Tensor, nn

from tokenmill.classifier.folder import Opened
from tokenmill.classifier.pages import TOKENS_A_BATCH, Forward, Page
from tokenmill.score.bert import Body, head_of, lay_out
from tokenmill.score.choice import Choice

VERSION = metadata.version("iree-base-runtime")
_FILE = "iree.vmfb"
_SHORTEST = 16
_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    # These three halve the latency. `--iree-opt-level=O2` fails on these models.
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-enable-ukernels=all",
    "--iree-opt-const-eval=false",
]


class Masked:
    """The layout of one page with padding after it. `real` is 1 for its tokens and 0 for the padding."""

    def __init__(self, real: Tensor) -> None:
        self.real, self.bias = real, (real - 1) * 1e30

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (part.transpose(0, 1) for part in (query, key, value))
        weights = (query @ key.transpose(1, 2) + self.bias).softmax(-1)
        return (weights @ value).transpose(0, 1).flatten(1)

    def firsts(self, x: Tensor) -> Tensor:
        return x[:1]

    def means(self, x: Tensor) -> Tensor:
        return (self.real / self.real.sum())[None] @ x

    def probe(self, probes: Tensor, x: Tensor) -> Tensor:
        return ((probes[0] @ x.T + self.bias).softmax(-1) @ x)[None]


def _lengths(max_length: int) -> list[int]:
    return [*(2**power for power in range(max_length.bit_length()) if _SHORTEST <= 2**power < max_length), max_length]


def _forward(body: nn.Module, tokens: Tensor, real: Tensor) -> Tensor:
    return body(tokens, Masked(real))


def build(opened: Opened, choice: Choice, pages: Sequence[Page], folder: Path) -> None:
    programs = aot.FxProgramsBuilder(Body(opened.model))
    with warnings.catch_warnings(action="ignore"), tempfile.NamedTemporaryFile(suffix=".mlirbc", dir=folder) as source:
        for length in _lengths(opened.max_length):
            example = torch.zeros(3, length, dtype=torch.int64), torch.ones(length)
            programs.export_program(_forward, args=example, name=f"length_{length}", strict=False)
        aot.export(programs).save_mlir(source.name)
        try:
            iree.compiler.compile_file(source.name, output_file=str(folder / _FILE), extra_args=_FLAGS)
        except iree.compiler.CompilerToolError as error:
            raise RuntimeError(f"IREE cannot compile it: {' '.join(str(error).split())[:300]}") from None


def load(opened: Opened, choice: Choice, device: torch.device, folder: Path, one_at_a_time: bool) -> Forward:
    return _Compiled(opened, folder)


class _Compiled:
    def __init__(self, opened: Opened, folder: Path) -> None:
        iree.runtime.flags.parse_flags(f"--task_topology_group_count={torch.get_num_threads()}")
        module = iree.runtime.load_vm_flatbuffer_file(str(folder / _FILE), driver="local-task")
        self.programs: dict[int, Any] = {length: module[f"length_{length}"] for length in _lengths(opened.max_length)}
        self.model, self.head, self.budget = opened.model, head_of(opened.model), TOKENS_A_BATCH["cpu"]

    def _run(self, page: Page) -> np.ndarray:
        length = min(length for length in self.programs if length >= len(page.ids))
        tokens, real = np.zeros((3, length), np.int64), np.zeros(length, np.float32)
        tokens[:, : len(page.ids)], real[: len(page.ids)] = lay_out(self.model, [page]), 1
        return np.array(self.programs[length](tokens, real).to_host())

    def __call__(self, pages: Sequence[Page]) -> Tensor:
        return self.head(torch.from_numpy(np.concatenate(list(map(self._run, pages)))))
