import json
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from tests.drive import files_under, run
from tests.tiny import PAGES, save_language_model
from tokenmill import markdown

AWKWARD = ["a | b", "`x` ``y``", "<script>alert(1)</script>", "one\n\n# two\n---\nlicense: mit", "[a](b) *c*\\", "no"]


@pytest.mark.parametrize("text", AWKWARD)
def test_users_text_stays_text_in_markdown_and_in_the_header(text):
    card = ModelCard(f"{markdown.header({'license': text})}- {markdown.code(text)}")
    assert card.data.to_dict() == {"license": text}
    (inline,) = [token for token in MarkdownIt().parse(card.text) if token.type == "inline"]
    assert [(each.type, each.content) for each in inline.children] == [("code_inline", text.replace("\n", "\\n"))]


def test_the_card_tells_every_stage_that_made_the_model_and_no_path(training, tokenizer, bert, hub):
    save_language_model(Path("theirs"), tokenizer)
    base = hub.commit("them/lm", {file.name: file.read_bytes() for file in Path("theirs").iterdir()})
    pages = hub.commit("them/pages", {"train.jsonl": "\n".join(map(json.dumps, PAGES[20:40])).encode()})
    config = training(rows=PAGES[:20], steps=2)
    config["classifiers"] = [{"name": "edu", "model": bert, "backend": "torch", "precision": "fp32"}]
    config["sources"][0] |= {"path": str(Path("pages.jsonl").absolute()), "score_with": ["edu"]}
    config["sources"].append({"name": "more", "hub": "them/pages"})
    config["datasets"][0]["mix"] = [{"source": "web", "keep": "score > 1.5 and text != '<b>`'"}]
    config["datasets"].append(config["datasets"][0] | {"name": "second", "mix": [{"source": "more"}]})
    first = {"name": "lm", "dataset": "data", "init_from": "them/lm", "train": config["models"][0]["train"]}
    run(config | {"models": [first, first | {"name": "tuned", "dataset": "second", "init_from": "lm"}]})
    card = ModelCard.load("results/models/tuned/README.md")
    assert (card.data.base_model, card.data.datasets) == ("them/lm", ["them/pages"])
    report = json.loads(Path("results/checkpoints/lm/final/training.json").read_text())
    for expected in (
        f"from `them/lm` at commit `{base}`",
        f"`them/pages` at commit `{pages}`",
        "`` keep: score > 1.5 and text != '<b>`' ``",
        "Scored by `edu`",
        f"`lm` learned from {report['tokens']:,} tokens in 2 steps",
        f"{report['loss']['before']:.3f} before, {report['loss']['after']:.3f} after",
        "`learning_rate: 0.0001`",
        "litgpt `0.5.13`",
    ):
        assert expected in card.text
    for path in files_under("results/models"):
        assert not any(name.encode() in Path(path).read_bytes() for name in (str(Path.cwd().parent), "results/"))
