"""fastokens, at about 30 times the reference's speed, for the tokenizers and texts on which the two agree.

A sample cannot show two tokenizers equal, so the claim is narrowed until it can be tested whole. The tokenizer must be
a byte-level BPE with one of the word patterns below. A text must hold only characters that tests/encode/test_fast.py
puts through both libraries one by one, be one that the normalizer would leave alone, and be short. Longer texts are cut
where no pattern joins words, and whatever is left goes to the reference.
"""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import fastokens
import numpy as np
import tokenizers

from tokenmill.encode.tokenizer import Tokenizer

_LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def _byte_level(use_regex: bool) -> dict[str, Any]:
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": use_regex}


def _split(pattern: str) -> dict[str, Any]:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


_DIGITS = {"type": "Digits", "individual_digits": True}
PATTERNS = {
    "GPT-2": [_byte_level(True)],
    "SmolLM2": [_DIGITS, _byte_level(True)],
    "Llama 3": [_split(_LLAMA3), _byte_level(False)],
    "Qwen2": [_split(_LLAMA3.replace("{1,3}", "")), _byte_level(False)],
}
# Planes 0 to 2 and the tags of flag emoji. Left out are the surrogates, and the long s: after an apostrophe the
# reference takes it for an s, and fastokens does not.
TESTED = (range(0x17F), range(0x180, 0xD800), range(0xE000, 0x30000), range(0xE0000, 0xE0080))
LONGEST = 65_536

# A Latin, Greek, Cyrillic, Arabic, kana, Han or Hangul letter before a space, a line end or a CJK stop or comma.
_WORD_END = re.compile(
    "[A-Za-z\u03b1-\u03c9\u0430-\u044f\u0641-\u064a\u3041-\u3093\u4e00-\u9fa5\uac00-\ud7a3](?=[ \n\u3002\uff0c])"
)
# So little of a text goes to the reference for the sake of one character.
_AROUND_A_DOUBT = 256


def _steps(tokenizer: Tokenizer) -> list[dict[str, Any]]:
    given = tokenizer.spec.get("pre_tokenizer") or {}
    steps = [dict(step) for step in given.get("pretokenizers", [given])]
    for step in steps:
        step.pop("trim_offsets", None)
        if step.get("type") == "ByteLevel":
            step.setdefault("use_regex", True)
    return steps


def _ordinary_added(tokenizer: Tokenizer) -> list[dict[str, Any]]:
    return [token for token in tokenizer.spec.get("added_tokens", ()) if not token["special"]]


def obstacle(tokenizer: Tokenizer) -> str | None:
    """Return why a tokenizer is not of a kind that has been tested."""
    model, steps, normalizer = tokenizer.spec["model"], _steps(tokenizer), tokenizer.spec.get("normalizer")
    extras = ("continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "dropout")
    if "merges" not in model or any(map(model.get, extras)) or steps not in PATTERNS.values():
        return f"it is not a byte-level BPE that splits words like {', '.join(PATTERNS)}"
    if normalizer not in (None, {"type": "NFC"}):
        return "it has a normalizer other than NFC"
    for token in _ordinary_added(tokenizer):
        text = token["content"]
        flags = token["lstrip"] or token["rstrip"] or token["single_word"] or not unicodedata.is_normalized("NFC", text)
        if flags or _WORD_END.search(text) or (_DIGITS in steps and re.search("[0-9]", text)):
            return f"its added token {text!r} depends on the text around it"
    return None


def safe_ranges(tokenizer: Tokenizer) -> list[tuple[int, int]]:
    """Return the first and last code point of each run of characters that the fast path takes."""
    safe = [point for run in TESTED for point in run]
    if missing := set(tokenizer.missing_bytes):
        safe = [point for point in safe if missing.isdisjoint(chr(point).encode())]
    if _DIGITS in _steps(tokenizer):
        # Which characters are digits is for the reference to say.
        safe = sorted({*safe} - _digits("".join(map(chr, safe))) | {*b"0123456789"} - missing)
    runs = (list(run) for _, run in groupby(enumerate(safe), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1]) for run in runs]


def _digits(characters: str) -> set[int]:
    # A lone character between two digits is taken for one too, which only sends it to the reference.
    pieces = tokenizers.pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str(f"a{characters}a")
    return {ord(piece) for piece, _ in pieces if len(piece) == 1}


def _equivalent(tokenizer: Tokenizer) -> str:
    """Return a tokenizer.json that gives the same ids for safe texts, and takes fastokens' quickest route."""
    steps, added = _steps(tokenizer), list(tokenizer.spec.get("added_tokens", ()))
    if _DIGITS in steps:
        # Added tokens are cut out of a text just as Digits cuts, which fastokens does eight times more slowly.
        steps.remove(_DIGITS)
        vocabulary = tokenizer.spec["model"]["vocab"]
        flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        added += [{"id": vocabulary[digit], "content": digit, **flags} for digit in "0123456789" if digit in vocabulary]
    steps[-1]["trim_offsets"] = False
    pre_tokenizer = steps[0] if len(steps) == 1 else {"type": "Sequence", "pretokenizers": steps}
    unused = dict.fromkeys(("normalizer", "post_processor", "truncation", "padding"))
    return json.dumps(tokenizer.spec | unused | {"added_tokens": added, "pre_tokenizer": pre_tokenizer})


class FastTokenizer:
    def __init__(self, reference: Tokenizer, ranges: Sequence[tuple[int, int]]) -> None:
        self._reference = reference
        self._inner = fastokens.Tokenizer.from_json_str(_equivalent(reference))
        self._normalizes = bool(reference.spec.get("normalizer"))
        self._unsafe = re.compile("[^" + "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges) + "]")
        self._safe_ascii = bytes(byte for byte in range(128) if not self._unsafe.match(chr(byte)))
        # Few texts spell a special token, and how one overlaps another added token is not worth proving.
        self._special = re.compile(
            "|".join(re.escape(token.content) for token in reference.specials.values()) or "(?!)"
        )

    def is_safe(self, text: str) -> bool:
        # Deleting the plain ASCII first is several times quicker than searching all of it.
        rest = text.encode().translate(None, self._safe_ascii).decode()
        if len(text) > LONGEST or self._unsafe.search(rest) or self._special.search(text):
            return False
        return not (self._normalizes and rest) or unicodedata.is_normalized("NFC", text)

    def _pieces(self, text: str) -> Iterator[tuple[str, bool]]:
        """Yield parts whose ids, end to end, are those of the text, each with whether it is safe."""
        if self.is_safe(text):
            yield text, True
        elif self._special.search(text) and any(_WORD_END.search(t.content) for t in self._reference.specials.values()):
            yield text, False
        else:
            for part in _cut(text, LONGEST // 2):
                if self.is_safe(part):
                    yield part, True
                else:
                    yield from ((piece, self.is_safe(piece)) for piece in _cut(part, _AROUND_A_DOUBT))

    def encode(self, texts: Sequence[str]) -> list[np.ndarray]:
        cut = [list(self._pieces(text)) for text in texts]
        safe, unsafe = ([piece for pieces in cut for piece, flag in pieces if flag is kind] for kind in (True, False))
        flat, offsets = self._inner.encode_batch_flat(safe, split_special_tokens=True)
        ids = np.frombuffer(flat, "<u4").astype(self._reference.dtype)
        found = {
            True: (ids[start:end] for start, end in pairwise(np.frombuffer(offsets, "<u8").tolist())),
            False: iter(self._reference.encode(unsafe)),
        }
        parts = ([next(found[flag]) for _, flag in pieces] for pieces in cut)
        return [each[0] if len(each) == 1 else np.concatenate(each) for each in parts]


def _cut(text: str, length: int) -> Iterator[str]:
    start = 0
    while end := _WORD_END.search(text, start + length):
        yield text[start : end.end()]
        start = end.end()
    yield text[start:]
