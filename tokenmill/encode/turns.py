"""Where the assistant's turns lie in a rendered conversation, found by asking the template itself.

A turn starts where the text departs from that of the same conversation with a mark in the turn's place, and ends with
the next end-of-turn token. Searching for the turn's words would fail on a template that trims or quotes them, and
rendering ever longer beginnings on one that treats the last turn differently.

Every special token that the template writes becomes a stand-in, which no document can contain. So a spelling that a
user typed is never taken for one, here or by the tokenizer.
"""

import re
import secrets
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from tokenmill.encode.template import Template
from tokenmill.errors import UserError
from tokenmill.read.cells import BadRow
from tokenmill.read.conversation import Conversation, Message
from tokenmill.read.verbatim import Arguments

# Digits pass through every filter and normalizer unchanged. No output depends on them.
_SECRET = f"{secrets.randbelow(10**24):024d}"
_TYPED = f"0{_SECRET}"
_STAND_IN = re.compile(f"\ufdd0{_SECRET}(\\d+)\ufdd1")
_OR_CHATML = "Use another `chat_template`, such as chatml"

# For each turn: its role, whether it has words, and its number of tool calls. Then the number of tools.
Shape = tuple[tuple[tuple[str, bool, int], ...], int]


class Rendered(NamedTuple):
    # With the user's spellings of special tokens broken.
    conversation: Conversation
    # With stand-ins.
    text: str


def stand_in(id_: int) -> str:
    return f"\ufdd0{_SECRET}{id_}\ufdd1"


def count_stand_ins(text: str) -> int:
    return text.count(f"\ufdd0{_SECRET}")


def _mark(*numbers: int) -> str:
    return f"m{_SECRET}_{'_'.join(map(str, numbers))}m"


class Turns:
    def __init__(self, template: Template, specials: Mapping[str, int], tokenizer: str) -> None:
        self._template, self._specials = template, specials
        self._wordless: str | None = ""
        spellings = "|".join(map(re.escape, sorted(specials, key=len, reverse=True))) or "(?!)"
        self._written, self._starting = re.compile(f"(?:{spellings})(?!{_TYPED})"), re.compile(f"(?=(?:{spellings})).")
        self._any = re.compile(spellings)
        self._check_words, self._check_mask = map(lru_cache(maxsize=4096), (self._all_come_out, self._all_are_masked))
        try:
            self.end_ids, self._header = self._probe(tokenizer)
        except BadRow as error:
            raise UserError(f"{error}.") from None
        self._end = re.compile("|".join(map(stand_in, self.end_ids)))
        # Some templates write a tool call only where the content is None, and others fail on None.
        self._wordless = next(filter(self._writes_calls_with, ("", None)), "")

    def _writes_calls_with(self, content: str | None) -> bool:
        self._wordless = content
        try:
            self._all_come_out(((("user", True, 0), ("assistant", False, 1)), 0))
        except BadRow:
            return False
        return True

    def _render(self, conversation: Conversation) -> str:
        wordless = {"content": self._wordless}
        messages = [m | wordless if "tool_calls" in m and not m["content"] else m for m in conversation.messages]
        text = self._template.render(Conversation(messages, conversation.tools))
        return self._written.sub(lambda found: stand_in(self._specials[found[0]]), text).replace(_TYPED, "")

    def _escaped(self, value: Any) -> Any:
        """Break each spelling of a special token in the user's strings. `_render` mends it again."""
        if isinstance(value, str):
            return self._starting.sub(rf"\g<0>{_TYPED}", value) if self._any.search(value) else value
        if isinstance(value, list):
            return list(map(self._escaped, value))
        if not isinstance(value, dict):
            return value
        items = {self._escaped(key): self._escaped(item) for key, item in value.items()}
        return Arguments(items, self._escaped(str(value))) if isinstance(value, Arguments) else items

    def _probe(self, tokenizer: str) -> tuple[list[int], str]:
        """Return the ids that end an assistant's turn (the last turn's first), and the text that opens one."""
        turns = [{"role": ("user", "assistant")[at % 2], "content": _mark(at)} for at in range(4)]
        text, name = self._render(Conversation(turns)), self._template.name
        parts = re.split("|".join(_mark(at) for at in range(4)), text)
        if len(parts) != 5:
            raise BadRow(f"chat template {name} does not write each turn of a plain conversation once")
        *_, between, _, after = parts
        middle, last = _STAND_IN.match(between.lstrip()), _STAND_IN.match(after.lstrip())
        # A token that is alone between two turns and absent after the last one opens the next, and ends nothing.
        if not (middle and last) or (middle[1] != last[1] and count_stand_ins(between) == 1):
            spelt = _STAND_IN.sub("", (between if last else after).strip().split("\n")[0])[:40]
            found = f"with {spelt!r}, which is no special token of {tokenizer}" if spelt else "with no special token"
            raise BadRow(
                f"chat template {name} ends the assistant's turn {found}. A model could not be told where to stop, "
                "and tokenmill adds no tokens. Use a template and a tokenizer that belong together"
            )
        alone = self._render(Conversation(turns[:1]))
        shared = sum(1 for _ in takewhile(bool, map(str.__eq__, text, alone)))
        header = text[shared : text.index(_mark(1))]
        return list(dict.fromkeys((int(last[1]), int(middle[1])))), header

    def _rehearse(self, shape: Shape) -> tuple[Conversation, str, list[list[int]]]:
        """Return a conversation of this shape made of marks, its text, and where in it each turn's marks are."""
        turns, tools = shape
        described = {"description": "", "parameters": {"type": "object", "properties": {}}}
        functions = [{"type": "function", "function": {"name": _mark(at, 0, 0)} | described} for at in range(tools)]
        marked = Conversation([_marked(at, *turn) for at, turn in enumerate(turns)], functions or None)
        text = self._render(marked)
        return marked, text, [[text.find(mark) for mark in _marks(at, *turn[1:])] for at, turn in enumerate(turns)]

    def _all_come_out(self, shape: Shape) -> None:
        (turns, tools), (_, text, places), name = shape, self._rehearse(shape), self._template.name
        for at, (role, has_words, _calls) in enumerate(turns):
            if -1 in places[at][has_words:]:
                raise BadRow(f"chat template {name} would drop a tool call of turn {at + 1}. {_OR_CHATML}")
            if -1 in places[at]:
                raise BadRow(f"chat template {name} would drop the words of turn {at + 1} ({role}). {_OR_CHATML}")
        if not all(_mark(at, 0, 0) in text for at in range(tools)):
            raise BadRow(f"chat template {name} would drop the list of tools. {_OR_CHATML}, or remove `tools`")

    def _all_are_masked(self, shape: Shape) -> None:
        """Each span must hold all the marks of its own turn, and none of another's."""
        (marked, text, places), name = self._rehearse(shape), self._template.name
        own = (at for at, message in enumerate(marked.messages) if message["role"] == "assistant")
        for at, (start, end) in zip(own, self._spans(marked, text), strict=True):
            if [place for found in places for place in found if start <= place < end] != places[at]:
                raise BadRow(f"chat template {name} does not write turn {at + 1} as one turn that ends. {_OR_CHATML}")

    def render(self, conversation: Conversation) -> Rendered:
        self._check_words(_shape(conversation))
        escaped = Conversation(self._escaped(conversation.messages), self._escaped(conversation.tools))
        return Rendered(escaped, self._render(escaped))

    def spans(self, rendered: Rendered) -> list[tuple[int, int]]:
        """Return the start and end in the text of each turn that is learned. It costs a rendering for each."""
        self._check_mask(_shape(rendered.conversation))
        return list(self._spans(*rendered))

    def _spans(self, conversation: Conversation, text: str) -> Iterator[tuple[int, int]]:
        messages, reached = conversation.messages, 0
        for at, message in enumerate(messages):
            if message["role"] != "assistant" or message.get("weight") == 0:
                continue
            # Up to the user's next turn, since a template may refuse a tool's result that follows no call.
            rest = next((messages[to:] for to in range(at, len(messages)) if messages[to]["role"] == "user"), [])
            marked = [*messages[:at], {"role": "assistant", "content": _mark(0)}, *rest]
            start = self._start(text, self._render(Conversation(marked, conversation.tools)))
            if start < reached or not (end := self._end.search(text, start)):
                raise BadRow(f"cannot tell where chat template {self._template.name} puts turn {at + 1}. {_OR_CHATML}")
            yield start, (reached := end.end())

    def _start(self, text: str, marked: str) -> int:
        """Return -1 if the two texts depart before the turn."""
        opening, found, _ = marked.partition(_mark(0))
        if not found or text.startswith(opening):
            return len(opening) if found else -1
        # The template leads up to words in one way, and to a tool call or to reasoning in another.
        if text.startswith(opening.rstrip()):
            return len(opening.rstrip())
        start = opening.rfind(self._header) + len(self._header)
        fits = self._header.strip() and self._header in opening and not self._end.search(opening, start)
        return start if fits and text.startswith(opening[:start]) else -1


def _shape(conversation: Conversation) -> Shape:
    turns = tuple((m["role"], bool(m["content"]), len(m.get("tool_calls", ()))) for m in conversation.messages)
    return turns, len(conversation.tools or ())


def _marks(at: int, has_words: bool, calls: int) -> list[str]:
    return [_mark(at, part) for part in range(not has_words, 1 + 2 * calls)]


def _marked(at: int, role: str, has_words: bool, calls: int) -> Message:
    message: Message = {"role": role, "content": _mark(at, 0) if has_words else ""}
    # Some templates insist on an id of nine characters.
    if role == "tool":
        message |= {"tool_call_id": "0" * 9, "name": "tool"}
    for call in range(calls):
        value = _mark(at, 2 * call + 2)
        function = {"name": _mark(at, 2 * call + 1), "arguments": Arguments({"x": value}, f'{{"x": "{value}"}}')}
        message.setdefault("tool_calls", []).append({"id": "0" * 9, "type": "function", "function": function})
    return message
