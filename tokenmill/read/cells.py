"""Rows as dictionaries and as Arrow columns, and the way from either to the other that loses nothing."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa

from tokenmill.errors import suggest

Row = dict[str, Any]

# Marks a column whose cells are JSON text. Arrow's inferred structs would differ from shard to shard, and would give
# each row the keys of all the others as nulls.
JSON_FIELD = {b"tokenmill": b"json"}
CSV_FIELD = {b"tokenmill": b"csv"}


class Untyped(str):
    """A cell of a CSV file. It is text, so that `007` and `NA` survive; `keep` reads it as a number beside one."""

    __slots__ = ()


class Struct(dict[str, Any]):
    """A value of an Arrow struct, in which a null may only stand for a key of some other row."""


class BadRow(Exception):
    """What is wrong with a row. Whoever reads the rows adds which one it is."""


def spellings(name: str, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are `name` but for case and surrounding space."""
    return [other for other in names if other.strip().casefold() == name.strip().casefold()]


def spelling(name: str, names: Collection[str]) -> str | None:
    """Return the column that `name` means: itself, or else its one other spelling."""
    if name in names:
        return name
    if len(others := spellings(name, names)) > 1:
        raise BadRow(f"{name!r} could be column {' or '.join(map(repr, others))}. Spell it as the one that you mean")
    return others[0] if others else None


def cell(row: Row, name: str, required: bool = True, remedy: str = "") -> Any:
    if (found := spelling(name, row)) is not None:
        # pandas writes NaN for a missing cell.
        return None if isinstance(value := row[found], float) and math.isnan(value) else value
    if required:
        raise BadRow(f"the row has no column {name!r}. {suggest(name, row)}{remedy}")
    return None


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


def unpadded(value: Any) -> Any:
    """Arrow gives each struct the keys of all other rows as nulls, which would add arguments to a tool call."""
    if isinstance(value, dict):
        return {key: unpadded(item) for key, item in value.items() if item is not None or type(value) is not Struct}
    return list(map(unpadded, value)) if isinstance(value, list | tuple) else value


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
        if found == {Untyped.__name__}:
            fields.append(pa.field(key, pa.string(), metadata=CSV_FIELD))
            continue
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


def to_rows(batch: pa.RecordBatch) -> list[Row]:
    names = batch.schema.names
    columns = [values(field, column) for field, column in zip(batch.schema, batch.columns, strict=True)]
    if not columns:
        return [{} for _ in range(len(batch))]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def values(field: pa.Field, column: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Return a column's cells as they were in the source."""
    if field.type == pa.float32():
        # By its shortest decimal form: widened as it is, a stored 0.7 would fail `>= 0.7`.
        column = column.cast(pa.string()).cast(pa.float64())
    mark = (field.metadata or {}).get(b"tokenmill")
    if mark == CSV_FIELD[b"tokenmill"]:
        return [None if each is None else Untyped(each) for each in column.to_pylist()]
    type_ = pa.json_() if mark == JSON_FIELD[b"tokenmill"] else field.type
    if type_.num_fields or isinstance(type_, pa.JsonType):
        return [_restored(each, type_) for each in column.to_pylist()]
    try:
        return column.to_pylist()
    except OverflowError:
        # A date past the year 9999.
        return column.cast(pa.string()).to_pylist()


def _restored(value: Any, type_: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(type_, pa.JsonType):
        return json.loads(value)
    if isinstance(type_, pa.StructType):
        return Struct((field.name, _restored(value[field.name], field.type)) for field in type_)
    if isinstance(type_, pa.MapType):
        return {key: _restored(item, type_.item_type) for key, item in value}
    if isinstance(value, list) and type_.num_fields == 1:
        return [_restored(item, type_.field(0).type) for item in value]
    return value


def with_columns(source: pa.Schema, ours: pa.Schema) -> pa.Schema:
    """Append our columns. A source column with one of their names is kept as `source_<name>`."""

    def free(name: str) -> str:
        if name in ours.names:
            while (name := f"source_{name}") in source.names:
                pass
        return name

    return pa.schema([*(field.with_name(free(field.name)) for field in source), *ours])
