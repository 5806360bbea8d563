"""Text with `{column}` in it. `{{` and `}}` are single braces; there is no other syntax."""

import re
from collections.abc import Mapping

_MARKS = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


def columns(template: str) -> list[str]:
    return [name for name in _MARKS.findall(template) if name]


def fill(template: str, texts: Mapping[str, str]) -> str:
    """Substitute in one pass, so that braces in a cell stay text."""
    return _MARKS.sub(lambda mark: texts[mark[1]] if mark[1] else mark[0][0], template)
