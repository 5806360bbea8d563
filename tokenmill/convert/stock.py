"""Loading a folder with stock transformers, which on its own fills in a missing weight at random and only warns."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from tokenmill.errors import UserError, first_line
from tokenmill.progress import log
from tokenmill.stored import read_json

NEEDS_TRUST = (
    "it has code of its own, which runs only if you trust it: `export: {trust_remote_code: true}`, or "
    "--trust-remote-code"
)
_FAULTS = (
    OSError,
    ValueError,
    RuntimeError,
    ImportError,
    LookupError,
    ArithmeticError,
    TypeError,
    AttributeError,
    EOFError,
)


@contextmanager
def loading(what: str = "it") -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (*_FAULTS, SafetensorError, pickle.UnpicklingError) as error:
        if "trust_remote_code=True" in str(error):
            raise UserError(NEEDS_TRUST) from None
        raise UserError(f"transformers cannot load {what}: {first_line(error).removesuffix('.')}") from None


def load_whole(folder: Path, dtype: torch.dtype | str = torch.float32, trust: bool = False, spare: bool = False) -> Any:
    """With `spare`, the files may hold tensors that the model has no use for, as old ones hold attention masks."""
    with loading():
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, local_files_only=True, trust_remote_code=trust, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"it lacks {len(missing)} weights, such as {missing[0]}, which would be random")
    stated = (read_json(folder / "config.json").get("rope_parameters") or {}).get("partial_rotary_factor")
    if (
        stated
        and model.config.model_type == "gpt_neox"
        and model.config.rope_parameters["partial_rotary_factor"] != stated
    ):
        raise UserError(f'transformers would misread its rope. Add `"rotary_pct": {stated}` to its config.json')
    if unused := sorted(report["unexpected_keys"]):
        ignored = f"transformers ignores {len(unused)} of its tensors, such as {unused[0]}"
        if not spare:
            raise UserError(ignored)
        log.warning(f"warning: {ignored}. They are left out.")
    return model
