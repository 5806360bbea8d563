import gzip
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenmill.plan.split import SplitJob, split
from tokenmill.read.jsonl import values

from tests.drive import files_under, shards_of
from tests.tiny import PAGES, write_jsonl
from tokenmill.errors import UserError
from tokenmill.read.shard import ShardReader

CLEAN = "".join(json.dumps(page, ensure_ascii=False) + "\n" for page in PAGES).encode()


def readers(path, shard_size=10**9):
    shards = shards_of(path, shard_size)
    if shards[0].pieces[0].part:
        split(SplitJob(source="web", file=shards[0].pieces[0]))
    return [ShardReader("web", shard.pieces, "text") for shard in shards]


def rows(path, shard_size=10**9):
    return [
        dict(zip(batch.schema.names, cells, strict=True))
        for reader in readers(path, shard_size)
        for batch in reader.batches()
        for cells in zip(*(values(batch, name) for name in batch.schema.names), strict=True)
    ]


@pytest.mark.parametrize("shard_size", [1000, 9000, 10**9])
@pytest.mark.parametrize(
    ("name", "content"),
    {
        "clean": ("a.jsonl", CLEAN),
        "bom and crlf": ("a.jsonl", b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n")),
        "blank lines": ("a.ndjson", b"\n" + CLEAN.replace(b"\n", b"\n \n")),
        "no last newline": ("A.JSON", CLEAN.rstrip()),
        "gzip": ("a.json.gz", gzip.compress(CLEAN)),
        "gzip of two members": ("a.jsonl.gz", gzip.compress(CLEAN[:5000]) + gzip.compress(CLEAN[5000:-1])),
    }.values(),
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_row_is_read_once_in_order(name, content, shard_size):
    Path(name).write_bytes(content)
    assert rows(name, shard_size) == PAGES


@pytest.mark.parametrize("shard_size", [1000, 20_000, 10**9])
def test_every_parquet_row_is_read_once_and_knows_its_number(shard_size):
    pq.write_table(pa.Table.from_pylist(PAGES), "a.parquet", row_group_size=7)
    assert rows("a.parquet", shard_size) == PAGES
    assert [row for each in readers("a.parquet", shard_size) for row in each.origins.arrays()[1]] == [*range(1, 151)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
def test_a_json_rows_number_is_its_line_in_the_file(name):
    spaced = CLEAN.replace(b"\n", b"\n\n")
    Path(name).write_bytes(gzip.compress(spaced) if name.endswith("gz") else spaced)
    assert [row for reader in readers(name, 9000) for row in reader.origins.arrays()[1]] == [*range(1, 300, 2)]


def test_values_survive_whatever_their_types():
    written = [
        {"text": "a\u2028b\x85", "id": 2**63 - 1, "mixed": 1, "tool": {"args": {"x": 1}}, "huge": 10**30, "n": 1},
        {"text": None, "id": 1, "mixed": "1", "tool": {"args": {"y": [None]}}, "huge": 0.5, "n": 2.5, "late": True},
    ]
    write_jsonl("a.jsonl", written)
    assert rows("a.jsonl") == [written[0] | {"late": None}, written[1]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"text": "cut', "not valid JSON"),
        (b'"text"', "each line must be one JSON object"),
        (b"[", "this is a JSON array"),
        (b'{"Text": "a"}', "the row has no column 'text'. Did you mean 'Text'"),
        (b'{"text": 7}', "column 'text' holds 7"),
        (b'{"text": "caf\xe9"}', "byte 14 is not UTF-8"),
        (b'{"text": "a", "meta": ["\\ud83d"]}', "a string holds half of a surrogate pair"),
    ],
)
def test_a_bad_row_in_a_later_shard_is_named_by_file_and_line(name, line, words):
    content = CLEAN + line + b"\n" + CLEAN
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    with pytest.raises(UserError, match=f"{name}, line 151: {words}"):
        readers(name, 9000)


@pytest.mark.parametrize("shard_size", [9000, 10**9])
def test_a_cut_archive_is_an_error_and_leaves_no_parts(shard_size):
    Path("a.jsonl.gz").write_bytes(gzip.compress(CLEAN)[:-200])
    with pytest.raises(UserError, match=r"a.jsonl.gz, line \d+: not a whole gzip file"):
        readers("a.jsonl.gz", shard_size)
    assert files_under("results") == []


def test_a_parquet_text_column_must_hold_text():
    pq.write_table(pa.table({"text": [1]}), "a.parquet")
    with pytest.raises(UserError, match="column 'text' holds int64"):
        readers("a.parquet")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_job_fails_if_its_own_shard_changed_but_not_for_a_touch_or_another_shard(name):
    if name == "a.jsonl":
        Path(name).write_bytes(CLEAN)
    else:
        pq.write_table(pa.Table.from_pylist(PAGES), name, row_group_size=10, compression=None, write_statistics=False)
    first, *_, last = shards_of(name, 20_000)
    started = ShardReader("web", last.pieces, "text")
    Path(name).write_bytes(Path(name).read_bytes().replace(b"page-150", b"page-999"))
    os.utime(name, (0, 0))
    assert len(ShardReader("web", first.pieces, "text").origins) > 0
    for read in (lambda: ShardReader("web", last.pieces, "text"), lambda: list(started.batches())):
        with pytest.raises(UserError, match=f"{name} changed after this run was planned"):
            read()


def test_a_damaged_part_is_noticed():
    Path("a.jsonl.gz").write_bytes(gzip.compress(CLEAN))
    pieces = readers("a.jsonl.gz", 9000)[0].pieces
    next(Path("results/split").rglob("00000.*")).write_bytes(b"")
    with pytest.raises(UserError, match="does not hold the planned parts"):
        ShardReader("web", pieces, "text")
