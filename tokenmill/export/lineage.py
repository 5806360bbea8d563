"""Provenance in words, for the card of a model or of a data set."""

from collections.abc import Iterator

from tokenmill import markdown
from tokenmill.keep.provenance import Pinned, SourceOrigin
from tokenmill.markdown import code


def pinned(what: Pinned) -> str:
    if what.repo:
        return f"{code(what.repo)} at commit {code(what.identity)}"
    return f"local files with the fingerprint {code(what.identity)}"


def source_lines(source: SourceOrigin, outcome: str) -> Iterator[str]:
    """Return an item of a list, with a list inside it."""
    yield f"- Source {code(source.name)}: {pinned(source.data)}"
    if source.settings:
        yield f"  - Read with {markdown.settings(source.settings)}"
    for each in source.classifiers:
        kind = "a classifier trained on local labels, over " * each.trained_on_labels
        screen = "" if each.screen_below is None else f", with a screen for scores below {each.screen_below:g}"
        yield f"  - Scored by {code(each.name)}: {kind}{pinned(each.model)}{screen}"
    if chosen := source.model_dump(include={"keep", "top", "weight"}, exclude_none=True):
        yield f"  - Selected with {markdown.settings(chosen)}"
    yield f"  - {outcome[0].upper()}{outcome[1:]}"
