"""JSON Lines: a piece's rows as dictionaries, and dictionaries as Arrow columns that lose nothing."""

import codecs
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokenmill.errors import UserError
from tokenmill.plan.pieces import Piece
from tokenmill.plan.split import gzip_lines, locate_part

Row = dict[str, Any]

# Marks a column whose cells are JSON text. Arrow's inferred structs would differ from shard to shard, and would give
# each row the keys of all the others as nulls.
JSON_FIELD = {b"tokenmill": b"json"}


def _lines(piece: Piece, source: str) -> Iterator[tuple[int, bytes]]:
    if piece.part:
        path, first_row = locate_part(source, piece)
        with io.BufferedReader(pa.input_stream(path, compression="zstd")) as part:
            yield from enumerate(part, first_row)
    elif piece.format == "jsonl.gz":
        yield from enumerate(gzip_lines(piece.path), 1)
    else:
        with open(piece.path, "rb") as file:
            file.seek(piece.start)
            left, number = piece.end - piece.start, piece.first_row
            while line := file.readline(left):
                yield number, line
                left, number = left - len(line), number + 1


def rows(piece: Piece, source: str) -> Iterator[tuple[int, int, Row]]:
    """Yield the line number, the length in bytes and the object of each line that is not blank."""
    for number, line in _lines(piece, source):
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            row = json.loads(text)
        except UnicodeDecodeError as error:
            problem = f"byte {error.start + 1} is not UTF-8. Save the file as UTF-8; if it is gzip, name it .gz."
        except json.JSONDecodeError as error:
            problem = f"not valid JSON ({error.msg}, column {error.colno}). Each line must be one whole JSON object."
        else:
            if isinstance(row, dict):
                yield number, len(line), row
                continue
            problem = 'each line must be one JSON object, such as {"text": "..."}.'
        if line.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            problem = "this is a JSON array, but each line must be one JSON object. Convert it with `jq -c '.[]'`."
        raise UserError(f"{piece.path}, line {number}: {problem}")


def encodable(value: Any) -> bool:
    """JSON can spell half of a surrogate pair, which neither Arrow nor a tokenizer takes."""
    if isinstance(value, dict):
        return all(map(encodable, value)) and all(map(encodable, value.values()))
    if isinstance(value, list):
        return all(map(encodable, value))
    try:
        return not isinstance(value, str) or value.isascii() or bool(value.encode())
    except UnicodeEncodeError:
        return False


def _kind(value: object) -> str:
    if type(value) is int:
        return "int" if abs(value) <= 2**53 else "wide" if -(2**63) <= value < 2**63 else "huge"
    return type(value).__name__


def infer_schema(all_rows: Iterable[Row]) -> pa.Schema:
    """Give each key the one Arrow type that holds all its values exactly, and JSON text where there is none."""
    kinds: dict[str, set[str]] = defaultdict(set)
    for row in all_rows:
        for key, value in row.items():
            kinds[key].add(_kind(value))
    types: tuple[tuple[set[str], pa.DataType], ...] = (
        (set(), pa.null()),
        ({"str"}, pa.string()),
        ({"bool"}, pa.bool_()),
        ({"int", "wide"}, pa.int64()),
        ({"int", "float"}, pa.float64()),
    )
    fields = []
    for key, found in kinds.items():
        type_ = next((type_ for held, type_ in types if found - {"NoneType"} <= held), None)
        fields.append(pa.field(key, pa.string(), metadata=JSON_FIELD) if type_ is None else pa.field(key, type_))
    return pa.schema(fields)


def to_batch(some_rows: Sequence[Row], schema: pa.Schema) -> pa.RecordBatch:
    columns = []
    for field in schema:
        cells = [row.get(field.name) for row in some_rows]
        if field.metadata == JSON_FIELD:
            cells = [None if cell is None else json.dumps(cell, ensure_ascii=False) for cell in cells]
        columns.append(pa.array(cells, field.type))
    return pa.record_batch(columns, schema=schema)


def values(batch: pa.RecordBatch, name: str) -> list[Any]:
    """Return a column's cells as they were in the source: JSON text is decoded again."""
    column = batch.column(name)
    if column.type == pa.float32():
        # By its shortest decimal form: widened as it is, a stored 0.7 would fail `>= 0.7`.
        column = column.cast(pa.string()).cast(pa.float64())
    cells = column.to_pylist()
    if batch.schema.field(name).metadata == JSON_FIELD:
        return [None if cell is None else json.loads(cell) for cell in cells]
    return cells
