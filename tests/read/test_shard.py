import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.drive import files_under, read_documents, readers, shards_of
from tests.tiny import PAGES, TEXTS, write_jsonl
from tokenmill.errors import UserError
from tokenmill.read.cells import to_rows
from tokenmill.read.shard import ShardReader

CLEAN = "".join(json.dumps(page, ensure_ascii=False) + "\n" for page in PAGES).encode()


def numbers(path, **source):
    shards, made = readers(path, **source)
    for shard in shards:
        shard.check(made)
    return [row for shard in shards for row in shard.origins.arrays()[1]]


@pytest.mark.parametrize("shard_size", [1000, 20_000, 10**9])
def test_every_parquet_row_knows_its_number(shard_size):
    pq.write_table(pa.Table.from_pylist(PAGES), "a.parquet", row_group_size=7)
    assert numbers("a.parquet", shard_size=shard_size) == [*range(1, 151)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_json_rows_number_is_its_line_in_the_file(name):
    spaced = CLEAN.replace(b"\n", b"\n\n")
    Path(name).write_bytes(gzip.compress(spaced) if name.endswith("gz") else spaced)
    assert numbers(name, shard_size=9000) == [*range(1, 300, 2)]


def test_values_survive_arrow_whatever_their_types():
    written = [
        {"text": "a\u2028b\x85", "id": 2**63 - 1, "mixed": 1, "tool": {"args": {"x": 1}}, "huge": 10**30, "n": 1},
        {"text": None, "id": 1, "mixed": "1", "tool": {"args": {"y": [None]}}, "huge": 0.5, "n": 2.5, "late": True},
    ]
    write_jsonl("a.jsonl", written)
    (shard,), _ = readers("a.jsonl")
    ((_, batch),) = shard.batches()
    assert to_rows(batch.arrow(shard.schema())) == [written[0] | {"late": None}, written[1]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'"text"', "each line must be one JSON object"),
        (b'{"txt": "a"}', "the row has no column 'text'. Did you mean 'txt'"),
        (b'{"Text": "a", "TEXT": "b"}', "'text' could be column 'Text' or 'TEXT'"),
        (b'{"text": 7}', "column 'text' holds 7"),
        (b'{"text": "caf\xe9"}', "this is not UTF-8 text. Give the file's `encoding:`"),
        (b'{"text": "a \\ud83d"}', "a string holds half of a surrogate pair"),
    ],
)
def test_a_bad_row_in_a_later_shard_is_named_by_file_and_line(name, line, words):
    content = CLEAN + line + b"\n" + CLEAN
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    with pytest.raises(UserError, match=f"{name}, line 151: {words}"):
        read_documents(name, shard_size=9000)


def test_a_split_that_fails_leaves_no_parts():
    Path("a.jsonl.gz").write_bytes(gzip.compress(CLEAN)[:-200])
    with pytest.raises(UserError, match="not a whole gzip file"):
        readers("a.jsonl.gz", shard_size=9000)
    assert files_under("results") == []


def test_a_parquet_text_column_must_hold_text():
    pq.write_table(pa.table({"text": [1]}), "a.parquet")
    with pytest.raises(UserError, match="row 1: column 'text' holds 1, which is not text"):
        read_documents("a.parquet")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_job_fails_if_its_own_shard_changed_but_not_for_a_touch_or_another_shard(name):
    if name == "a.jsonl":
        Path(name).write_bytes(CLEAN)
    else:
        pq.write_table(pa.Table.from_pylist(PAGES), name, row_group_size=10, compression=None, write_statistics=False)
    first, *_, last = shards_of(name, 20_000)
    started = ShardReader("web", last.pieces)
    Path(name).write_bytes(Path(name).read_bytes().replace(b"page-150", b"page-999"))
    os.utime(name, (0, 0))
    assert next(ShardReader("web", first.pieces).batches())[1].rows[0]["text"] == TEXTS[0]
    for read in (lambda: ShardReader("web", last.pieces), lambda: list(started.batches())):
        with pytest.raises(UserError, match=f"{name} changed after this run was planned"):
            read()


def test_a_damaged_part_is_noticed():
    Path("a.jsonl.gz").write_bytes(gzip.compress(CLEAN))
    readers("a.jsonl.gz", shard_size=9000)
    next(Path("results/split").rglob("00000")).write_bytes(b"")
    with pytest.raises(UserError, match="does not hold the planned parts"):
        ShardReader("web", shards_of("a.jsonl.gz", 9000)[0].pieces)
