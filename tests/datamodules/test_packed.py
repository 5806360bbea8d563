import numpy as np
import pytest

from tests.datamodules.recorder import fit
from tests.drive import accounts_of, run, stock_tokens
from tests.tiny import TEXTS, write_jsonl
from tokenmill.datamodules import PackedDataModule
from tokenmill.errors import UserError


def stock_blocks(split, length):
    return np.reshape(stock_tokens(f"results/packed/data/{split}", length), (-1, length + 1))


def test_an_epoch_has_each_block_once_with_shifted_labels_and_filling_masked(packing):
    run(packing(validation=0.2, packing="none", sequence_length=200))
    seen = fit(PackedDataModule("data", batch_size=7, num_workers=2), epochs=2)
    for split in ("train", "val"):
        expected = []
        for block in stock_blocks(split, 200).tolist():
            used = block.index(1) + 1 if 1 in block else 201
            mask = [int(at < used) for at in range(200)]
            expected.append([block[:-1], block[1:used] + [-100] * (201 - used), mask])
        assert sorted(seen[f"{split} 0"]) == sorted(seen[f"{split} 1"]) == sorted(expected)
    assert seen["train 0"] != seen["train 1"] and seen["val 0"] == seen["val 1"]


def test_the_second_epoch_is_the_same_after_a_resume_and_without_a_trainer(packing):
    run(packing(sequence_length=999))
    expected = fit(PackedDataModule("data"), epochs=2)["train 1"]
    fit(PackedDataModule("data"))
    assert fit(PackedDataModule("data", num_workers=1), epochs=2, resume=True) == {"train 1": expected}
    loader = PackedDataModule("data", num_workers=1).train_dataloader()
    _, second = ([ids for batch in loader for ids in batch["input_ids"].tolist()] for _ in range(2))
    assert second == [ids for ids, _, _ in expected]


def test_masks_and_weights_are_honoured(chatting):
    turns = [[{"role": "user", "content": text[:40]}, {"role": "assistant", "content": text[40:80]}] for text in TEXTS]
    mix = [{"source": "web", "weight": 1}, {"source": "texts", "weight": 3}]
    config = chatting([{"messages": each} for each in turns], mix=mix, sequence_length=128)
    write_jsonl("texts.jsonl", [{"text": TEXTS[0]}])
    config["sources"].append({"name": "texts", "path": "texts.jsonl"})
    run(config)
    stored, seen = stock_blocks("train", 128), fit(PackedDataModule("results/packed/data", pin_memory=True))["train 0"]
    labels = {tuple(np.maximum(block, ~block)[:-1]): np.where(block < 0, -100, block)[1:].tolist() for block in stored}
    assert all(labels[tuple(ids)] == given for ids, given, _ in seen)
    chats = sum(ids[0] == 2 for ids, _, _ in seen)
    assert len(seen) == len(stored) and abs(chats - len(seen) / 4) <= 1
    assert accounts_of("texts")["tokens"]["train"] < accounts_of("web")["tokens"]["train"] / 10


def test_a_dataset_that_is_not_packed_is_named():
    with pytest.raises(UserError, match="'data' is neither the folder of a finished packed dataset"):
        PackedDataModule("data")
