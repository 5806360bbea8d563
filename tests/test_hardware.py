from pathlib import Path

import torch

from tokenmill.hardware import has_bf16


def test_a_cpu_has_bf16_exactly_when_the_kernel_lists_such_instructions():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    assert has_bf16(torch.device("cpu")) == bool(flags & {"avx512_bf16", "amx_bf16", "bf16"})
