import csv
import json
import math
from pathlib import Path

import pytest
import torch
from litgpt import GPT, LLM, Config

from tests.drive import files_under, read_folder, run, stock_tokens
from tests.tiny import ARCHITECTURE, PAGES, save_words
from tokenmill.errors import UserError

FINAL = Path("results/checkpoints/lm/final")


def train(config):
    run(config, skip=["export"])
    with (FINAL / "metrics.csv").open() as file:
        return [{key: float(cell) for key, cell in row.items() if cell} for row in csv.DictReader(file)]


def weights():
    return torch.load(FINAL / "lit_model.pth")


def learned_positions(split):
    """Work out from the records which tokens of a split are targets: those of documents, bar each block's first."""
    mask = []
    for path in sorted(Path(f"results/packed/data/{split}").glob("*.parquet")):
        length = sum(row["tokens"] or 0 for row in read_folder(path.parent, path.name))
        mask += [True] * length + [False] * (-length % 33)
    return torch.tensor(mask).view(-1, 33)[:, 1:]


def test_loss_falls_from_chance_and_the_csv_has_every_step(training):
    rows = train(training(steps=40, learning_rate=0.01, validate_every=15))
    assert [row["step"] for row in rows if "train_loss" in row] == list(range(1, 41))
    assert [row["step"] for row in rows if "val_loss" in row] == [0, 15, 30, 40]
    assert rows[0]["val_loss"] == pytest.approx(math.log(600), abs=0.05)
    assert rows[-1]["val_loss"] < rows[0]["val_loss"] - 0.4
    assert isinstance(LLM.load(str(FINAL.absolute())).generate("The", max_new_tokens=3), str)


def test_the_reported_loss_is_stock_litgpts_on_stock_litdatas_blocks_without_the_filling(training):
    rows = train(training(steps=20, learning_rate=0.01, validation_blocks=10_000))
    model = GPT(Config.from_checkpoint(FINAL))
    model.load_state_dict(weights())
    blocks, learned = torch.tensor(stock_tokens("results/packed/data/val", 32)).view(-1, 33), learned_positions("val")
    with torch.no_grad():
        losses = torch.nn.functional.cross_entropy(model(blocks[:, :-1]).mT, blocks[:, 1:], reduction="none")
    assert rows[-1]["val_loss"] == pytest.approx(losses[learned].mean().item(), abs=1e-4)
    assert abs(rows[-1]["val_loss"] - losses.mean().item()) > 1e-3


def test_two_epochs_learn_every_token_exactly_twice(training):
    rows = train(training(epochs=2, batch_size=100))
    assert rows[-1]["tokens"] == 2 * learned_positions("train").sum()


def test_the_same_seed_gives_the_same_weights_and_micro_batches_do_not_matter(training):
    def trained(**settings):
        rows = train(training(epochs=1, rows=PAGES[:5], **settings))
        return [row["grad_norm"] for row in rows[1:]], weights()["transformer.h.0.attn.qkv.weight"]

    norms, first = trained()
    assert torch.equal(trained()[1], first)
    assert trained(micro_batch_size=3)[0] == pytest.approx(norms, rel=1e-3)
    assert not torch.allclose(trained(seed=1)[1], first, atol=1e-3)


def test_mixed_bf16_trains_like_fp32_and_keeps_fp32_weights(training):
    expected = train(training(steps=5, learning_rate=0.01))[-1]["val_loss"]
    found = train(training(steps=5, learning_rate=0.01, precision="bf16"))[-1]["val_loss"]
    assert found != expected and found == pytest.approx(expected, abs=0.02)
    assert {tensor.dtype for tensor in weights().values()} == {torch.float32}


def test_without_validation_the_loss_before_and_after_is_on_training_blocks(training):
    assert not any("val_loss" in row for row in train(training(steps=10, validation=0, learning_rate=0.01)))
    loss = json.loads((FINAL / "training.json").read_text())["loss"]
    assert loss["on"] == "training" and loss["after"] < loss["before"]


def test_a_loss_that_is_not_finite_stops_the_run_without_a_checkpoint(training):
    with pytest.raises(UserError, match=r"not finite at step \d. Lower train.learning_rate"):
        train(training(steps=9, learning_rate=1e30))
    assert files_under("results/checkpoints") == []


def test_the_vocabulary_is_the_tokenizers_or_a_larger_one_that_was_asked_for(training):
    for overrides, rows in (({}, 600), ({"padded_vocab_size": 1024}, 600), ({"vocab_size": 700}, 700)):
        train(training(ARCHITECTURE | overrides, rows=PAGES[:3], steps=1))
        assert len(weights()["lm_head.weight"]) == Config.from_checkpoint(FINAL).padded_vocab_size == rows
    with pytest.raises(UserError, match="has room for 512 token ids, but the dataset's tokenizer has 600"):
        train(training(ARCHITECTURE | {"padded_vocab_size": 512}))


def test_a_cut_chunk_is_noticed_before_training(training):
    run(training(), skip=["train", "export"])
    path = next(Path("results/packed/data/train").glob("*.bin"))
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(UserError, match="has changed since it was packed"):
        run(training(), only=["train"])


def test_the_trainer_draws_blocks_by_weight(training):
    """A block of `web` has one target and one of `long` three, so the tokens learned tell how many each gave."""
    config = training(rows=[{"text": "a"}] * 9, validation=0, steps=2)
    Path("long.jsonl").write_text('{"text": "a a a"}')
    config["sources"].append({"name": "long", "path": "long.jsonl"})
    mix = [{"source": "web", "weight": 1}, {"source": "long", "weight": 3}]
    config["datasets"][0] |= {"tokenizer": save_words("?.a", eos_token_id=1), "packing": "none", "mix": mix}
    run(config, skip=["export"])
    assert json.loads(Path("results/checkpoints/lm/final/training.json").read_text())["tokens"] == 4 * 1 + 12 * 3
