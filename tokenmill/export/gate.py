"""The check of an export's tokenizer: stock transformers loads it, and must agree with tokenizer.json."""

from collections.abc import Sequence
from pathlib import Path

import transformers

from tokenmill.encode.tokenizer import Tokenizer
from tokenmill.errors import UserError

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
