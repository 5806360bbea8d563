import json
import shutil
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.drive import files_under, read_folder, run
from tests.tiny import PAGES, TEXTS, plain_logits, save_classifier, write_jsonl
from tokenmill import hardware
from tokenmill.errors import UserError
from tokenmill.score import gate, shard, unpadded
from tokenmill.score.outputs import Outputs

SCORED = "results/scored/web/edu"


def config(model, rows=PAGES, shard_size="1MB", **classifier):
    write_jsonl("pages.jsonl", rows)
    return {
        "sources": [{"name": "web", "path": "pages.jsonl", "shard_size": shard_size, "score_with": ["edu"]}],
        "classifiers": [{"name": "edu", "model": model, "precision": "fp32"} | classifier],
    }


def notes():
    return [json.loads(pq.read_metadata(path).metadata[b"tokenmill"]) for path in sorted(Path(SCORED).iterdir())]


def scores():
    return np.array([row["score"] for row in read_folder(SCORED)])


def test_every_row_is_scored_once_in_source_order_as_plain_transformers_would(bert, monkeypatch):
    monkeypatch.setattr("tokenmill.read.batches.BATCH_ROWS", 7)
    monkeypatch.setitem(shard.WINDOW_ROWS, "cpu", 20)
    rows = [*PAGES, {"id": "empty", "text": "", "grade": 0}, {"id": "null", "text": None, "grade": 0}]
    run(config(bert, rows, "25kB"))
    found, expected = read_folder(SCORED), plain_logits(bert, [*TEXTS, "", ""])[:, 0].tolist()
    assert len(notes()) == 4
    assert [{key: row[key] for key in ("id", "text", "grade")} for row in found] == rows
    assert scores() == pytest.approx(expected, abs=1e-3)
    assert [row["int_score"] for row in found] == [round(min(max(row["score"], 0), 5)) for row in found]
    too_long = sum(len(ids) > 128 for ids in transformers.AutoTokenizer.from_pretrained(bert)(TEXTS)["input_ids"])
    assert sum(each["accounts"]["cut"] for each in notes()) == too_long > 0


def test_int_score_is_clamped_and_rounded_half_to_even():
    columns = Outputs([]).columns(np.array([[-1], [0.5], [1.5], [2.5], [2.51], [3.5], [9]], np.float32))
    assert columns["int_score"].to_pylist() == [0, 0, 2, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("model_type", "settings", "method", "limit"),
    [
        ("bert", {"num_hidden_layers": 1}, "unpadded", 128),
        ("distilbert", {}, "padded", 128),
        ("roberta", {"type_vocab_size": 2}, "padded", 127),
        ("deberta-v2", {"pooler_hidden_size": 32}, "padded", 128),
        ("llama", {}, "padded", 128),
        ("gpt2", {"pad_token_id": None}, "single", 128),
        # Its convolutions read the padding, so only the gate can tell that it must not be batched.
        ("fnet", {}, "single", 128),
    ],
)
def test_other_architectures_score_as_plain_transformers_would(model_type, settings, method, limit):
    save_classifier("model", model_type, **settings)
    run(config("model", PAGES[:40]))
    expected = plain_logits("model", TEXTS[:40], limit)[:, 0].numpy()
    assert np.abs(scores() - expected).max() < 0.01 * expected.std()
    assert notes()[0]["choice"]["method"] == method


@pytest.mark.parametrize("model_type", ["bert", "distilbert", "roberta", "llama"])
def test_in_bf16_the_head_stays_in_fp32(model_type, monkeypatch):
    monkeypatch.setattr(gate, "TOLERANCE", 0.3)
    save_classifier("model", model_type)
    run(config("model", PAGES[:40], precision="bf16", max_length=100))
    found, expected = torch.tensor(scores()).float(), plain_logits("model", TEXTS[:40], 100)[:, 0]
    assert 1e-4 < (found - expected).abs().mean() / expected.std() < 0.3
    assert (found.bfloat16().float() != found).float().mean() > 0.9


@pytest.mark.parametrize(("positive", "index"), [(None, 2), ("very bad", 0)])
def test_several_labels_give_a_label_and_a_probability_each(positive, index):
    save_classifier("model", num_labels=3, id2label={0: "very bad", 1: "fair", 2: "good"})
    run(config("model", PAGES[:20], **({"positive_label": positive} if positive else {})))
    found, expected = read_folder(SCORED), plain_logits("model", TEXTS[:20]).softmax(1).numpy()
    probabilities = [[row[f"prob_{name}"] for name in ("very_bad", "fair", "good")] for row in found]
    assert np.allclose(probabilities, expected, atol=1e-4)
    assert np.allclose(scores(), expected[:, index], atol=1e-4)
    assert [row["label"] for row in found] == [("very bad", "fair", "good")[at] for at in expected.argmax(1)]


def test_a_source_column_with_one_of_our_names_is_kept_under_another(bert):
    run(config(bert, [{"text": "a", "score": 1, "source_score": 2, "int_score": 3, "label": "x", "meta": {"k": [1]}}]))
    (row,) = read_folder(SCORED)
    del row["score"], row["int_score"]
    kept = {"source_source_score": 1, "source_score": 2, "source_int_score": 3, "label": "x", "meta": '{"k": [1]}'}
    assert row == {"text": "a"} | kept


def test_parquet_columns_keep_their_types(bert):
    table = pa.table(
        {"text": pa.array(["a", "b"]).dictionary_encode(), "tags": [[1], []], "n": pa.array([1, 2], "int8")}
    )
    pq.write_table(table, "pages.parquet")
    run(config(bert) | {"sources": [{"name": "web", "path": "pages.parquet", "score_with": "edu"}]})
    assert pq.read_table(SCORED).select(table.column_names).equals(pq.read_table("pages.parquet"))


def test_a_shard_without_rows_gives_an_empty_file(bert):
    settings = config(bert, PAGES[:1], "1kB")
    with open("pages.jsonl", "a") as file:
        file.write("\n" * 1500)
    run(settings)
    assert [each["accounts"]["rows"] for each in notes()][:2] == [1, 0]


def test_the_next_window_is_tokenized_while_the_model_works():
    second_made = threading.Event()

    def windows():
        yield "first"
        second_made.set()
        yield "second"

    ahead = shard.one_ahead(windows())
    assert next(ahead) == "first"
    assert second_made.wait(30)
    assert list(ahead) == ["second"]


@pytest.mark.parametrize(("in_hardware", "first"), [(True, "bf16"), (False, "fp32")])
def test_auto_tries_bf16_only_where_the_hardware_has_it_and_only_keeps_it_past_the_gate(
    bert, monkeypatch, in_hardware, first
):
    monkeypatch.setattr(hardware, "has_bf16", lambda _: in_hardware)
    monkeypatch.setattr(gate, "TOLERANCE", 1e-4)
    run(config(bert, precision="auto"), only=["sample", "prepare"])
    record = json.loads(next(Path("results/prepared/edu").glob("choice-*")).read_text())
    assert (record["gate"]["trials"][0]["precision"], record["choice"]["precision"]) == (first, "fp32")


def test_a_job_on_other_hardware_than_was_prepared_checks_again_and_says_so(bert, monkeypatch, messages):
    monkeypatch.setattr(gate, "TOLERANCE", 1)
    monkeypatch.setattr(hardware, "has_bf16", lambda _: True)
    run(config(bert, precision="auto"), only=["sample", "prepare"])
    monkeypatch.setattr(hardware, "has_bf16", lambda _: False)
    run(config(bert, precision="auto"), only=["score"])
    assert notes()[0]["choice"]["precision"] == "fp32"
    assert "Checking again" in messages.text


def test_the_gate_refuses_a_fast_path_that_is_wrong(bert, monkeypatch):
    monkeypatch.setattr(unpadded, "_first_tokens", lambda layer, pages: torch.stack([page[0] for page in pages]))
    with pytest.raises(UserError, match="fails the gate"):
        run(config(bert))
    assert files_under("results") == ["results/prepared/edu/sample.json"]


def test_the_gate_tries_padding_even_when_every_sampled_page_is_full_length():
    save_classifier("model", "fnet")
    run(config("model", PAGES[:40], max_length=24))
    assert notes()[0]["choice"]["method"] == "single"


def test_auto_goes_on_to_fp32_when_torch_lacks_an_operation_in_bf16(monkeypatch):
    monkeypatch.setattr(hardware, "has_bf16", lambda _: True)
    save_classifier("model", "fnet")
    run(config("model", PAGES[:9], precision="auto"))
    assert notes()[0]["choice"]["precision"] == "fp32"


def test_the_gates_sample_is_frozen_at_first_use(bert):
    run(config(bert, PAGES[:5]), only=["sample", "prepare"])
    (record,) = Path("results/prepared/edu").glob("choice-*")
    first = record.read_text()
    record.unlink()
    run(config(bert, PAGES[5:]), only=["prepare"])
    assert record.read_text() == first


def test_a_stock_folder_reader_sees_every_shard_whatever_the_files_are_called(bert):
    for name in ("_a", "crawl_" + "x" * 59, "...", "漢字"):
        write_jsonl(f"{name}.jsonl", PAGES[:1])
    paths = [path.name for path in Path().glob("*.jsonl")]
    run(config(bert) | {"sources": [{"name": "web", "path": paths, "shard_size": "1kB", "score_with": "edu"}]})
    assert len(notes()) > 2 and pq.read_table(SCORED).num_rows == 4


def test_a_score_that_is_not_finite_names_its_row_and_leaves_no_file(bert):
    shutil.copytree(bert, "model")
    weights = load_file("model/model.safetensors")
    weights["bert.embeddings.word_embeddings.weight"][4] = torch.nan
    save_file(weights, "model/model.safetensors")
    run(config("model", PAGES[:5]), only=["sample", "prepare"])
    with pytest.raises(UserError, match=r"pages.jsonl, line 6: model gave a score that is not finite"):
        run(config("model", [*PAGES[:5], {"text": "[MASK]"}]), only=["score"])
    assert files_under(SCORED) == []


@pytest.mark.parametrize(
    ("damage", "settings", "words"),
    [
        ("no head", {}, "no trained classification head"),
        ("no tokenizer", {}, "has no tokenizer files"),
        ("cut weights", {}, "transformers cannot load model"),
        (None, {"max_length": 129}, "takes at most 128 tokens"),
        (None, {"max_length": 2}, "leaves no room for text"),
        (None, {"positive_label": "good"}, "has one output"),
    ],
)
def test_a_model_that_cannot_score_is_refused_with_the_reason(bert, damage, settings, words):
    shutil.copytree(bert, "model")
    if damage == "no head":
        save_classifier("model", auto_class=transformers.AutoModel)
    elif damage == "no tokenizer":
        for path in [*Path("model").glob("tokenizer*"), *Path("model").glob("vocab*")]:
            path.unlink()
    elif damage == "cut weights":
        Path("model/model.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match=words):
        run(config("model", **settings))
