import gzip
import math
import os
import random
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.drive import shards_of
from tests.tiny import PAGES, write_jsonl
from tokenmill.errors import UserError
from tokenmill.plan import hashing, store
from tokenmill.plan.files import find


def refs(shards):
    return {shard.ref for shard in shards}


def test_a_large_file_is_cut_at_line_ends_into_about_equal_ranges():
    write_jsonl("a.jsonl", PAGES)
    data, pieces = Path("a.jsonl").read_bytes(), [shard.pieces[0] for shard in shards_of("a.jsonl", 10_000)]
    assert len(pieces) == math.ceil(len(data) / 10_000)
    assert b"".join(data[piece.start : piece.end] for piece in pieces) == data
    assert all(data[piece.end - 1] == ord("\n") and piece.end - piece.start < 11_000 for piece in pieces)


def test_a_large_gzip_file_gets_as_many_parts_as_its_size_on_disk_asks():
    write_jsonl("a.jsonl", PAGES)
    Path("a.jsonl.gz").write_bytes(gzip.compress(Path("a.jsonl").read_bytes()))
    assert len(shards_of("a.jsonl.gz", 7000)) == math.ceil(os.path.getsize("a.jsonl.gz") / 7000) > 3


def test_parquet_is_cut_into_runs_of_row_groups():
    pq.write_table(pa.Table.from_pylist(PAGES), "a.parquet", row_group_size=10)
    runs = [range(*shard.pieces[0].row_groups) for shard in shards_of("a.parquet", 20_000)]
    assert 3 <= len(runs) < 15
    assert [group for run in runs for group in run] == list(range(15))


def test_appending_to_a_file_changes_only_its_last_shard():
    write_jsonl("a.jsonl", PAGES[:-1])
    before = shards_of("a.jsonl", 10_000)
    write_jsonl("a.jsonl", PAGES)
    assert refs(before) - refs(shards_of("a.jsonl", 10_000)) <= {before[-1].ref}
    assert refs(before) != refs(shards_of("a.jsonl", 10_000))


def test_small_files_are_grouped_and_a_new_one_changes_only_the_shards_beside_it():
    rng = random.Random(0)
    for number in range(0, 600, 2):
        write_jsonl(f"data/{number:03d}.jsonl", [{"text": "x" * rng.randrange(100, 900)}])
    before = shards_of("data", 5000)
    assert [piece.path for shard in before for piece in shard.pieces] == [
        f"data/{n:03d}.jsonl" for n in range(0, 600, 2)
    ]
    assert all(sum(piece.end for piece in shard.pieces) <= 5000 for shard in before)
    assert 30 < len(before) < 100
    for number in (1, 77, 301, 599):
        write_jsonl(new := f"data/{number:03d}.jsonl", [{"text": "x" * 500}])
        after = refs(shards_of("data", 5000))
        changed = [shard for shard in before if shard.ref not in after]
        assert len(changed) <= 3
        assert all(abs(int(piece.path[5:8]) - number) < 50 for shard in changed for piece in shard.pieces)
        os.remove(new)


def test_parquet_files_with_other_columns_do_not_share_a_shard():
    for name, id_ in (("a", 1), ("b", 2), ("c", "three")):
        pq.write_table(pa.table({"text": ["x"], "id": [id_]}), f"{name}.parquet")
    assert [len(shard.pieces) for shard in shards_of("*.parquet")] == [2, 1]


def test_names_are_safe_distinct_and_never_reused_for_other_rows():
    for path in ("a/é x.y.jsonl", "b/é x.y.jsonl"):
        write_jsonl(path, PAGES)
    names = [shard.ref.name for size in (10_000, 12_000) for shard in shards_of("*/*.jsonl", size)]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"x_y-\d{5}-[0-9a-f]{10}", name) for name in names)


def test_an_unchanged_file_is_not_read_again_but_new_content_under_an_old_date_is(monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLED_AFTER_NS", -(10**9))
    write_jsonl("a.jsonl", [{"text": "old"}])
    os.utime("a.jsonl", (1000, 1000))
    before = shards_of("a.jsonl")
    with monkeypatch.context() as patch:
        patch.setattr("tokenmill.plan.shards.cut", None)
        assert shards_of("a.jsonl") == before
    changed = os.stat("a.jsonl").st_ctime_ns
    while os.stat("a.jsonl").st_ctime_ns == changed:
        write_jsonl("a.jsonl", [{"text": "new"}])
        os.utime("a.jsonl", (1000, 1000))
    assert shards_of("a.jsonl")[0].ref.fingerprint != before[0].ref.fingerprint


def test_an_edited_plan_entry_fails_its_job_and_is_mended_by_planning_again():
    write_jsonl("a.jsonl", PAGES)
    (shard,) = shards_of("a.jsonl")
    (entry,) = Path(".tokenmill/plans").iterdir()
    entry.write_text(entry.read_text().replace('"start":0', '"start":9'))
    with pytest.raises(UserError, match="changed after this run was planned"):
        store.get(shard.ref.fingerprint)
    assert shards_of("a.jsonl")[0].ref.pieces() == shard.pieces


def test_folders_globs_and_lists_give_each_data_file_once_in_order():
    for name in ("d/b.jsonl", "d/a.jsonl", "d/sub/c.jsonl", "d/README.md", "d/_SUCCESS", "d/.a.crc", "z[1].jsonl"):
        write_jsonl(name, [])
    expected = ["z[1].jsonl", "d/a.jsonl", "d/b.jsonl", "d/sub/c.jsonl"]
    assert find(["z[1].jsonl", "./d/", "d/*", str(Path("d/a.jsonl").absolute())]) == expected


@pytest.mark.parametrize(
    ("name", "words"),
    [("d/a.xlsx", "cannot read d/a.xlsx"), ("d/a.parquet", "d/a.parquet is not a whole parquet"), ("e/a", "no file")],
)
def test_a_file_that_cannot_be_read_is_an_error_not_a_gap(name, words):
    write_jsonl(name, PAGES[:1])
    with pytest.raises(UserError, match=words):
        shards_of("d")


def test_a_link_beside_its_file_does_not_double_the_rows(messages):
    write_jsonl("d/a.jsonl", PAGES)
    os.symlink("a.jsonl", "d/latest.jsonl")
    assert find(["d"]) == ["d/a.jsonl"]
    assert "d/latest.jsonl is the same file as d/a.jsonl" in messages.text


def test_our_own_results_are_read_only_when_asked_for():
    for name in ("a.jsonl", "results/b.jsonl"):
        write_jsonl(name, [])
    assert find(["**/*.jsonl"]) == find(["."]) == ["a.jsonl"]
    assert find(["results/*"]) == ["results/b.jsonl"]
