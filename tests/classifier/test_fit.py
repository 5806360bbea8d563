import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.numpy import load_file
from scipy.stats import spearmanr

from tests.drive import files_under, read_folder, run
from tests.tiny import PAGES, ROOT, TEXTS, save_classifier, write_jsonl
from tokenmill.classifier.fit import fit_head
from tokenmill.errors import UserError


def config(labels=str(ROOT / "examples/demo/labels.jsonl"), **classifier):
    write_jsonl("pages.jsonl", PAGES)
    if not Path("encoder").exists():
        save_classifier("encoder", auto_class=transformers.AutoModel)
    return {
        "sources": [{"name": "web", "path": "pages.jsonl", "score_with": "mine"}],
        "classifiers": [{"name": "mine", "model": "encoder", "labels": {"path": labels}} | classifier],
    }


def test_the_saved_folder_is_the_frozen_encoder_and_a_head_that_gives_the_scores():
    run(config(precision="fp32", max_length=64))
    folder = Path("results/classifiers/mine")
    saved, original = load_file(folder / "model.safetensors"), load_file("encoder/model.safetensors")
    assert all(np.array_equal(saved[key], original[key]) for key in original if not key.startswith("pooler"))

    encoder, tokenizer = (
        transformers.AutoModel.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )
    head, expected = load_file(folder / "head.safetensors"), []
    for text in TEXTS:
        with torch.no_grad():
            inputs = tokenizer(text, truncation=True, max_length=64, return_tensors="pt")
            layers = encoder(**inputs, output_hidden_states=True).hidden_states
        raw = (torch.cat([layer[0].mean(0) for layer in layers]).numpy() - head["mean"]) @ head["weight"] + head["bias"]
        beyond = raw - np.clip(raw, head["raw"][0], head["raw"][-1])
        expected.append(np.interp(raw, head["raw"], head["calibrated"]) + beyond)
    scores = [row["score"] for row in read_folder("results/scored/web/mine")]
    assert scores == pytest.approx(expected, abs=1e-3)

    shutil.move(folder, "moved")
    run(config() | {"classifiers": [{"name": "mine", "model": "moved", "precision": "fp32"}]})
    assert [row["score"] for row in read_folder("results/scored/web/mine")] == scores


def test_unseen_rows_are_ranked_and_pass_each_threshold_about_as_often_as_the_labels():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60_000, 30)).astype(np.float32)
    labels = np.digitize(features[:, :3].sum(axis=1) + rng.normal(size=60_000) * 1.5, [-2, 1, 3, 4.5])
    head, _ = fit_head(features[:20_000], labels[:20_000].astype(float))
    scores = head(torch.from_numpy(features[20_000:])).numpy()
    assert spearmanr(scores, labels[20_000:]).statistic > 0.65
    for grade in (1, 2, 3, 4):
        assert (scores.round() >= grade).mean() == pytest.approx((labels[:20_000] >= grade).mean(), rel=0.15)


def test_the_reported_spearman_is_not_flattered_by_overfitting():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 6, 200).astype(float)
    _, left_out = fit_head(rng.normal(size=(200, 1000)).astype(np.float32), labels)
    assert spearmanr(left_out, labels).statistic < 0.2


def test_empty_and_repeated_texts_are_counted_and_labels_that_cannot_be_predicted_get_a_warning(messages):
    rows = [{"text": text, "score": str(at % 2)} for at, text in enumerate([" ", *TEXTS[:40], *TEXTS[:40]])]
    write_jsonl("labels.jsonl", rows)
    run(config("labels.jsonl"), only=["classifier", "copy"])
    card = json.loads(Path("results/classifiers/mine/classifier.json").read_text())
    assert (card["texts"], card["dropped"]) == (40, {"empty": 1, "repeated": 40})
    assert "hardly predicts its labels" in messages.text


@pytest.mark.parametrize(
    ("scores", "words"),
    [
        ([1, 2] * 10 + ["high"], "labels.jsonl, line 21: column 'score' holds 'high'"),
        ([1, None] * 10, "labels.jsonl, line 2: column 'score' has no value"),
        ([3] * 20, "every label is 3"),
        ([1, 2], "2 labelled texts are too few"),
    ],
)
def test_bad_labels_are_named(scores, words):
    write_jsonl("labels.jsonl", [{"text": text, "score": score} for text, score in zip(TEXTS, scores, strict=False)])
    with pytest.raises(UserError, match=words):
        run(config("labels.jsonl"))
    assert files_under("results") == []
