"""The three questions of `tokenmill trace`. Each answer is JSON, and can be put in words."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.inspect.block import harmless
from tokenmill.keep.accounts import WORDS, Dropped
from tokenmill.pack.find import find_dataset
from tokenmill.pack.manifest import FILE, Manifest
from tokenmill.progress import counted
from tokenmill.read.origins import place
from tokenmill.trace.blocks import documents_in
from tokenmill.trace.rows import fates_of
from tokenmill.train.course import Course

Answer = dict[str, Any]
_OPENING = 100


def _open(name: str) -> tuple[Course | None, Path, Manifest]:
    """A name that both a model and a dataset have means the model."""
    if re.fullmatch(layout.NAME, name) and layout.path(layout.ORDER, model=name).exists():
        course, folder = Course.load(name)
        return course, folder, course.manifest
    try:
        folder = (found := find_dataset(name)).parent
    except UserError as error:
        raise UserError(f"{error} Nor is it a model that has begun training there.") from None
    if found.name != FILE:
        raise UserError(f"{folder} is kept text, which has no record of each row. Give the dataset a `tokenizer`.")
    return None, folder, Manifest.load(folder)


def trace_step(model: str, step: int) -> Answer:
    course, folder = Course.load(model)
    if not 1 <= step <= course.steps:
        raise UserError(f"there is no step {step}: those of {model} are numbered 1 to {course.steps}.")
    blocks = documents_in(folder, course.manifest, "train", course.blocks_of(step))
    return {"dataset": folder.name, "model": model, "step": step, "blocks": list(blocks)}


def trace_block(name: str, index: int, split: str | None) -> Answer:
    course, folder, manifest = _open(name)
    split = split or (Path(name).name if "/" in name and Path(name).name in layout.SPLITS else "train")
    (block,) = documents_in(folder, manifest, split, [index])
    return {"dataset": folder.name, "blocks": [block | _steps(course, split, [block["block"]])]}


def trace_row(name: str, file: str, row: int) -> Answer:
    course, folder, manifest = _open(name)
    fates = fates_of(folder, manifest, file, row)
    return {"dataset": folder.name, "rows": [fate | _steps(course, fate["split"], fate["blocks"]) for fate in fates]}


def _steps(course: Course | None, split: str | None, blocks: list[int]) -> Answer:
    if not course or split != "train":
        return {}
    return {"steps": sorted({step for block in blocks for step in course.steps_of(block)})}


def in_words(answer: Answer) -> str:
    return "\n".join(map(harmless, _lines(answer)))


def _lines(answer: Answer) -> Iterator[str]:
    if "step" in answer:
        yield f"Step {answer['step']} of {answer['model']} reads {counted(len(answer['blocks']), 'block')}."
    for block in answer.get("blocks", ()):
        yield f"Block {block['block']} of {answer['dataset']}/{block['split']}{_read_at(block)}"
        for each in block["documents"]:
            part = f", after its first {each['offset']:,}" if each["offset"] else ""
            text = " ".join(each["text"].split())
            yield f"  {_row(each)}: {each['tokens']:,} tokens{part}"
            yield f"    {text[:_OPENING]}{'...' * (len(text) > _OPENING)}"
    for fate in answer.get("rows", ()):
        yield _row(fate)
        if reason := fate["dropped"]:
            how = "it copies" if reason == Dropped.DUPLICATE else "it shares words with evaluation"
            match = f": {how} {fate['matches']}" if fate["matches"] else ""
            yield f"  dropped from {answer['dataset']} {WORDS[reason].replace('as copies, ', '')}{match}"
        else:
            blocks = _numbered("block", fate["blocks"])
            yield f"  {fate['tokens']:,} tokens, in {blocks} of {answer['dataset']}/{fate['split']}{_read_at(fate)}"


def _row(each: Answer) -> str:
    """The score that selected a row outlives the scored files, and they may have been made again since."""
    scores = {"score": each["score"]} | {f"{name}.score": score for name, score in each["scores"].items()}
    if each["score"] in each["scores"].values():
        del scores["score"]
    shown = "".join(f", {name} {score:.3f}" for name, score in scores.items() if score is not None)
    return f"{each['source']}: {place(each['file'], each['row'])}{shown}"


def _numbered(what: str, numbers: Iterable[int]) -> str:
    listed = list(map(str, numbers))
    return f"{what}{'s' * (len(listed) > 1)} {', '.join(listed)}" if listed else f"no {what}"


def _read_at(each: Answer) -> str:
    return f", read at {_numbered('step', each['steps'])}" if "steps" in each else ""
