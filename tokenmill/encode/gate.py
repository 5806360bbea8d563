"""The fast tokenizer's gate: it must give the reference's ids for real documents, its own words and odd strings."""

import random
from collections.abc import Sequence

import numpy as np

from tokenmill.encode.fast import FastTokenizer
from tokenmill.encode.tokenizer import BYTE_OF_LETTER, Tokenizer

_ODD = (
    *(" ", "  ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x1c", "\x00", "\x04", "\x85", "\xa0", "\u2028", "\u3000"),
    *("'s", "'S", "'ll", "'", "\u017f", "a", "The", " the", "\xe9", "e\u0301", "\u0130", "\u4e2d\u6587", "\u0436"),
    *("0", "42", "2024", "\xb2", "\u0663", "!", "...", "-", "_", "/", "<", "\u3002", "\u200d", "\ufeff", "\U0001f642"),
)


def odd_strings(count: int, seed: int, more: Sequence[str] = ()) -> list[str]:
    """Return short strings of the things that word patterns treat specially, and of `more`."""
    choose = random.Random(seed)
    kinds = [_ODD, _ODD, _ODD, more or _ODD]
    return ["".join(choose.choice(choose.choice(kinds)) for _ in range(choose.randint(1, 12))) for _ in range(count)]


def _words(tokenizer: Tokenizer) -> list[str]:
    """Return the vocabulary as texts. Spelling a word takes its last merge, so these try all that can be reached."""
    spelt = (token for token in tokenizer.spec["model"]["vocab"] if all(map(BYTE_OF_LETTER.__contains__, token)))
    words = [bytes(map(BYTE_OF_LETTER.__getitem__, token)).decode(errors="ignore") for token in spelt]
    return ["\n".join(words[at : at + 32]) for at in range(0, len(words), 32)]


def first_difference(fast: FastTokenizer, tokenizer: Tokenizer, documents: Sequence[str]) -> str | None:
    """Return a text on which the two differ, if there is one."""
    added = [token["content"] for token in tokenizer.spec.get("added_tokens", ())]
    texts = [*documents, *_words(tokenizer), *added, *odd_strings(2000, 0, added)]
    pairs = zip(texts, fast.encode(texts), tokenizer.encode(texts), strict=True)
    return next((text for text, ours, theirs in pairs if not np.array_equal(ours, theirs)), None)
