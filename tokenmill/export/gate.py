"""The check before an export is trusted: stock transformers loads the written folder, and must agree with litgpt.

Wrong tying, rope base or norm epsilon all load without an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from tokenmill.encode.tokenizer import Tokenizer
from tokenmill.errors import UserError

# The largest difference in any logit, as a share of the largest logit.
TOLERANCE = 1e-4
# Some models amplify rounding beyond that, as pythia-14m does. They get this many times their own noise, up to a cap.
TIMES_NOISE = 4
MOST_TOLERANCE = 1e-2

# Where a rebuilt tokenizer tends to differ: digits, runs of white space, accents in both forms, other scripts.
_PROBES = (
    "a  42 apples cost 1234567.89 in 2024",
    " leading, trailing \n\n\tand\r\nodd   spaces ",
    "It's what they've said . Isn't it ?",
    "caf\u00e9 cafe\u0301 \u6f22\u5b57 \U0001f642 \u00df\u0130",
)


def check_tokenizer(folder: Path, reference: Tokenizer, sample: Sequence[int]) -> None:
    loaded = transformers.AutoTokenizer.from_pretrained(folder, local_files_only=True)
    texts = [*_PROBES, reference.decode(sample)]
    for text, expected in zip(texts, reference.encode(texts), strict=True):
        if loaded(text, split_special_tokens=True)["input_ids"] != expected.tolist():
            raise UserError(f"AutoTokenizer gives other ids than tokenizer.json for {text[:60]!r}")
    if loaded.eos_token_id != reference.eos_id:
        raise UserError(f"AutoTokenizer ends a text with id {loaded.eos_token_id}, not {reference.eos_id}")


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


@torch.inference_mode()
def check_logits(folder: Path, reference: Reference) -> float:
    """Return the largest difference from the reference, as a share of its largest logit."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, local_files_only=True, output_loading_info=True
    )
    if odd := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise UserError(f"transformers misses or ignores {len(odd)} weights, such as {odd[0]}")
    difference = _difference(model(torch.tensor([reference.sample])).logits[0], reference.logits)
    if not difference <= reference.allowed:
        raise UserError(
            f"its logits differ from litgpt's by {difference:.2g} of the largest; {reference.allowed:.2g} is allowed"
        )
    return difference
