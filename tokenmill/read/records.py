"""The formats that are text, row by row: JSON Lines, a JSON array, CSV, TSV and plain text files."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from typing import Any, NoReturn

from tokenmill.errors import UserError
from tokenmill.plan.pieces import Piece
from tokenmill.read.cells import Row, Untyped
from tokenmill.read.streams import MOST_BYTES, TOO_LONG, Text

# A row's number, its length as text, and the row.
Record = tuple[int, int, Row]

_DELIMITERS = {"csv": ",;\t|", "tsv": "\t"}
_SPACE = re.compile(r"[ \t\r\n]*")
_FORMS = "Each line must be one whole JSON object, or the whole file one array."
_AN_OBJECT = 'one JSON object, such as {"text": "..."}'


def records(piece: Piece) -> Iterator[Record]:
    if piece.format == "text":
        found = _text_file(piece)
    elif piece.format in _DELIMITERS:
        found = _delimited(piece)
    else:
        found = _Array(piece).items() if piece.format == "json" and _is_array(piece) else _json_lines(piece)
    return islice(found, piece.limit)


def _text_file(piece: Piece) -> Iterator[Record]:
    text = ""
    for block in Text(piece).blocks():
        if len(text := text + block) > MOST_BYTES:
            raise UserError(f"{piece.name}: a text file is one document, and {TOO_LONG}. Split the file.")
    yield 1, len(text), {"text": text}


def _json_lines(piece: Piece) -> Iterator[Record]:
    text = Text(piece)
    for line in text.lines():
        # Files that were joined with `cat` have a byte-order mark where each began.
        if not (line := line.removeprefix("\ufeff")) or line.isspace():
            continue
        try:
            row = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            if line.strip() == "{":
                raise UserError(
                    f"{text.where()}: an object over several lines cannot be read as rows. {_FORMS}"
                ) from None
            raise UserError(f"{text.where()}: not valid JSON ({cause}). {_FORMS}") from None
        if not isinstance(row, dict):
            raise UserError(f"{text.where()}: each line must be {_AN_OBJECT}.")
        if text.line == 1 and row and all(isinstance(cell, dict) and "0" in cell for cell in row.values()):
            raise UserError(f'{piece.name} holds columns, as pandas writes by default. Save it with orient="records".')
        yield text.line, len(line), row


def _is_array(piece: Piece) -> bool:
    """Both forms are called .json."""
    with closing(Text(piece).blocks(64)) as blocks:  # type: ignore[type-var]
        return next(filter(None, map(str.lstrip, blocks)), "").startswith("[")


class _Array:
    """Decodes one item at a time from a window that slides over the text, as an array may be larger than memory."""

    def __init__(self, piece: Piece) -> None:
        self._name, self._text = piece.name, Text(piece)
        self._blocks, self._decoder = self._text.blocks(), json.JSONDecoder()
        self._window, self._at, self._row = "", 0, 1

    def items(self) -> Iterator[Record]:
        self._take("[")
        while self._peek() != "]":
            row, length = self._value()
            if not isinstance(row, dict):
                self._refuse(self._at - length, f"each item must be {_AN_OBJECT}")
            yield self._row, length, row
            if self._peek() != "]":
                self._take(",")
            self._row += 1
        self._take("]")
        if self._peek():
            self._refuse(self._at, "more follows the array. A file is one array, or one JSON object a line")

    def _extend(self) -> bool:
        # By as much again, so that a long item is not decoded from its start many times.
        rest = self._window[self._at :]
        more = "".join(islice(self._blocks, 1 + len(rest) // 1_000_000))
        if more:
            self._window, self._at = rest + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            self._at = _SPACE.match(self._window, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._window) or not self._extend():
                return self._window[self._at : self._at + 1]

    def _take(self, mark: str) -> None:
        if (found := self._peek()) != mark:
            self._refuse(self._at, f"not valid JSON ({f'expected {mark!r}' if found else 'the array is cut short'})")
        self._at += 1

    def _value(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or error.pos > len(self._window) - 20
                if unfinished and len(self._window) - self._at > MOST_BYTES:
                    self._refuse(self._at, f"{TOO_LONG}, and this item is longer")
                if not (unfinished and self._extend()):
                    self._refuse(error.pos, f"not valid JSON ({error.msg.removesuffix(' at')})")
            except (ValueError, RecursionError) as error:
                self._refuse(self._at, f"not valid JSON ({error})")
            else:
                length, self._at = end - self._at, end
                return value, length

    def _refuse(self, at: int, cause: str) -> NoReturn:
        line = self._text.line - self._window.count("\n", at)
        raise UserError(f"{self._name}, line {line} (row {self._row}): {cause}.")


def _delimited(piece: Piece) -> Iterator[Record]:
    text = Text(piece)
    lines = text.lines()
    if (first := next((line for line in lines if line.strip()), None)) is None:
        return
    # The header alone decides: csv.Sniffer is misled by the commas and quotes of prose.
    # In a tie the comma is the likelier to be part of a name.
    bare = re.sub(r'"[^"]*"', "", first)
    delimiter = max(_DELIMITERS[piece.format], key=lambda mark: (bare.count(mark), mark in bare and mark != ","))
    number = text.line
    if hint := re.fullmatch(r"sep=(.)\n", first):
        delimiter, first, number = hint[1], next(lines, ""), number + 1
    spaced = 0 < first.count(delimiter) == first.count(f"{delimiter} ")
    csv.field_size_limit(MOST_BYTES)
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(
        chain([first], lines),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if piece.quoted is False else csv.QUOTE_MINIMAL,
        skipinitialspace=spaced,
        strict=True,
    )
    header: list[str] = []
    try:
        for cells in reader:
            if not any(map(str.strip, cells)):
                pass
            elif not header:
                header = _header(cells, f"{piece.name}, line {number}")
            elif piece.quoted is None and delimiter == "\t" and text.line > number and _are_rows(cells):
                raise UserError(
                    f"{piece.name}, line {number}: quotes join lines up to {text.line} that each look like a row. "
                    "Say `quoted: true` if they are one, or `quoted: false` if quotes are text in this file."
                )
            elif len(cells) == len(header):
                yield number, sum(map(len, cells)), dict(zip(header, map(Untyped, cells), strict=True))
            else:
                raise UserError(
                    f"{piece.name}, line {number}: the row has {len(cells)} cells and the header {len(header)}. The "
                    f"first line must name the columns, and a cell that holds {delimiter!r} must be in double quotes."
                )
            number = text.line + 1
    except csv.Error as error:
        cause = TOO_LONG if "field limit" in str(error) else error
        raise UserError(
            f"{piece.name}, line {number}: not valid {piece.format.upper()} ({cause}). A cell that starts with a "
            'double quote must end with one, and have each one inside doubled (""). If quotes are text in this '
            "file, say `quoted: false`."
        ) from None


def _are_rows(cells: list[str]) -> bool:
    """TSV is often written without quoting, and then two stray quotes would merge all rows between them."""
    return len(cells) > 1 and all(line.count("\t") == len(cells) - 1 for line in "\t".join(cells).split("\n"))


def _header(cells: list[str], where: str) -> list[str]:
    names = [cell.strip() or f"column_{at}" for at, cell in enumerate(cells, 1)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{where}: two columns are named {twice[0]!r}. Rename one.")
    return names
