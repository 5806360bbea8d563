"""The check before a conversion is trusted: transformers and litgpt must give the same logits.

Wrong tying, rope base or norm epsilon all load without an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from tokenmill.errors import UserError, first_line

# The largest difference in any logit, as a share of the largest logit.
TOLERANCE = 1e-4
# Some models amplify rounding beyond that, as pythia-14m does. They get this many times their own noise, up to a cap.
TIMES_NOISE = 4
MOST_TOLERANCE = 1e-2
SAMPLE_TOKENS = 512


@dataclass
class Reference:
    sample: Sequence[int]
    logits: torch.Tensor
    allowed: float


def _difference(found: torch.Tensor, expected: torch.Tensor) -> float:
    return float((found - expected).abs().max() / expected.abs().max())


@torch.inference_mode()
def litgpt_reference(model: Any, sample: Sequence[int]) -> Reference:
    """Take a model's logits, and learn its noise by running it again with the last bit of its embeddings changed."""

    def logits() -> torch.Tensor:
        return model(torch.tensor([sample]))[0, :, : model.config.vocab_size]

    expected = logits()
    with model.transformer.wte.register_forward_hook(lambda _, __, output: output.nextafter(output + 1)):
        noise = _difference(logits(), expected)
    return Reference(sample, expected, min(max(TOLERANCE, TIMES_NOISE * noise), MOST_TOLERANCE))


def load_whole(folder: Path, dtype: torch.dtype | str = torch.float32) -> Any:
    """Load with stock transformers, which would fill in a missing weight at random and only warn."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, local_files_only=True, trust_remote_code=False, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        raise UserError(f"transformers cannot load it: {first_line(error).removesuffix('.')}") from None
    if odd := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise UserError(f"transformers misses or ignores {len(odd)} weights, such as {odd[0]}")
    return model


@torch.inference_mode()
def check_logits(model: Any, reference: Reference) -> float:
    """Return a transformers model's largest difference from the reference, as a share of its largest logit."""
    difference = _difference(model(torch.tensor([reference.sample])).logits[0], reference.logits)
    if not difference <= reference.allowed:
        raise UserError(
            f"its logits in transformers and in litgpt differ by {difference:.2g} of the largest; "
            f"{reference.allowed:.2g} is allowed"
        )
    return difference
