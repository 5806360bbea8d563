"""Texts in, one line out for each."""

import io
import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tokenmill.classifier.tokens import tokenize
from tokenmill.errors import UserError
from tokenmill.progress import log
from tokenmill.read.cells import encodable
from tokenmill.score.scorer import Scorer

_PROMPT = "> "
_SHOWN = 60


def classify(scorer: Scorer, texts: Sequence[str], as_json: bool) -> None:
    at_a_prompt = not texts and sys.stdin.isatty()
    found: Iterable[tuple[str, str]] = [(f"text {number}", text) for number, text in enumerate(texts, 1)]
    for where, text in found or (_typed() if at_a_prompt else _piped()):
        if not encodable(text):
            raise UserError(f"{where} is not UTF-8 text. Convert it first, as with iconv.")
        verdict = verdict_on(scorer, text)
        print(json.dumps(verdict) if as_json else _line(verdict, with_text=not at_a_prompt), flush=True)


def verdict_on(scorer: Scorer, text: str) -> dict[str, Any]:
    (page,) = tokenize(scorer.opened, [text])
    logits, outputs = scorer.logits([page]), scorer.outputs
    if len(page.ids) and not np.isfinite(logits).all():
        raise UserError(f"{scorer.opened.name} gave a score that is not finite ({scorer.choice}) for {text[:60]!r}.")
    cells = {name: column[0].as_py() for name, column in outputs.columns(logits).items()}
    verdict = {"text": text, "score": cells.pop("score"), "int_score": cells.pop("int_score")}
    if outputs.labels:
        del verdict["int_score"]
        verdict |= {
            "label": cells.pop("label"),
            "probabilities": dict(zip(outputs.labels, cells.values(), strict=True)),
        }
    return verdict | {"tokens": len(page.ids), "cut": page.cut}


def _line(verdict: dict[str, Any], with_text: bool) -> str:
    if verdict["score"] is None:
        line = "no tokens"
    elif "probabilities" in verdict:
        likeliest_first = sorted(verdict["probabilities"].items(), key=lambda item: -item[1])
        line = "  ".join(f"{label} {probability:.4f}" for label, probability in likeliest_first)
    else:
        line = f"score {verdict['score']:.4f}  int_score {verdict['int_score']}"
    line += f"  (cut to {verdict['tokens']} tokens)" * verdict["cut"]
    # A text may hold line breaks, and escape codes that a terminal would obey.
    shown = "".join(each if each.isprintable() else " " for each in verdict["text"][:_SHOWN])
    return f"{line}\t{shown}{'...' * (len(verdict['text']) > _SHOWN)}" if with_text else line


def _piped() -> Iterator[tuple[str, str]]:
    """Unlike at the prompt, neither `q` nor an empty line ends the input: the rest would be lost unseen."""
    lines, seen = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "surrogateescape"), False
    for number, line in enumerate(lines, 1):
        where, seen = f"standard input, line {number}", seen or bool(line.strip())
        if "\0" in line:
            raise UserError(f"{where} holds a zero byte, as UTF-16 and compressed files do. Give UTF-8 text.")
        if line.strip():
            yield where, line.removesuffix("\n")
    if not seen:
        raise UserError("no text was given, neither as an argument nor on standard input.")


def _typed() -> Iterator[tuple[str, str]]:
    with suppress(ImportError):
        # Importing it gives input() editing and a history.
        import readline  # noqa: F401
    log.info("type a text; q or an empty line quits")
    with suppress(EOFError):
        while (line := _ask()).strip() not in ("", "q"):
            yield "that line", line


def _ask() -> str:
    if sys.stdout.isatty():
        return input(_PROMPT)
    # input() would put its prompt among the results.
    print(_PROMPT, end="", file=sys.stderr, flush=True)
    return input()
