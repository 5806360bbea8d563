"""JSON that is written out as it was read, so that a tool call keeps its spacing and 19.90 does not become 19.9."""

import json
import re
import secrets
from datetime import date, time
from decimal import Decimal
from typing import Any

from tokenmill.read.cells import BadRow

_GAP = secrets.token_hex(16)
_GAPS = re.compile(f'"{_GAP}(\\d+)"')


class Arguments(dict[str, Any]):
    """Arguments that came as JSON text. A template may walk them as a mapping; written out, they are that very text."""

    def __init__(self, items: dict[str, Any], text: str) -> None:
        super().__init__(items)
        # With an underscore, so that in a template `arguments.text` is the argument of that name.
        self._text = text

    def __str__(self) -> str:
        return self._text

    def __add__(self, other: str) -> str:
        return self._text + other

    def __radd__(self, other: str) -> str:
        return other + self._text


class _Number(float):
    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def from_json(text: str) -> Any:
    return json.loads(text, parse_float=_Number)


def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    texts: list[str] = []

    def with_gaps(item: Any) -> Any:
        if isinstance(item, Arguments | _Number):
            texts.append(str(item))
            return f"{_GAP}{len(texts) - 1}"
        if isinstance(item, dict):
            return {key: with_gaps(inner) for key, inner in item.items()}
        return list(map(with_gaps, item)) if isinstance(item, list) else item

    written = json.dumps(with_gaps(value), ensure_ascii=ensure_ascii, default=_as_text, **options)
    return _GAPS.sub(lambda gap: texts[int(gap[1])], written)


def _as_text(value: Any) -> str:
    if not isinstance(value, date | time | Decimal):
        raise BadRow(f"{repr(value)[:60]} cannot be written as JSON")
    return str(value)
