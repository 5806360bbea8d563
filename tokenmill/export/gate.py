"""The check before an export is trusted: stock transformers loads the written folder, and must agree with litgpt.

Wrong tying, rope base or norm epsilon all load without an error.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers

from tokenmill.errors import UserError
from tokenmill.pack.tokenizer import Tokenizer

# The largest difference in any logit, as a share of the largest logit. See docs/export.md for what fp32 itself gives.
TOLERANCE = 1e-4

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


@torch.inference_mode()
def check_logits(folder: Path, expected: torch.Tensor, sample: Sequence[int]) -> float:
    """Return the largest difference from `expected`, as a share of its largest logit."""
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, local_files_only=True, output_loading_info=True
    )
    if odd := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise UserError(f"transformers misses or ignores {len(odd)} weights, such as {odd[0]}")
    found = model(torch.tensor([sample])).logits[0]
    difference = float((found - expected).abs().max() / expected.abs().max())
    if not difference <= TOLERANCE:
        raise UserError(f"its logits differ from litgpt's by {difference:.2g} of the largest; {TOLERANCE:g} is allowed")
    return difference
