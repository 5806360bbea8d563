import logging

import pytest
import torch

from tests import tiny


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.set_num_threads(1)


@pytest.fixture
def messages(caplog):
    caplog.set_level(logging.INFO, "tokenmill")
    return caplog


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tokenizer"
    tiny.save_tokenizer(folder)
    return str(folder)


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "bert"
    tiny.save_classifier(folder)
    return str(folder)


@pytest.fixture
def packing(tokenizer):
    """Write rows, and return a config that packs them as dataset `data`."""

    def make(rows=tiny.PAGES, shard_size="20kB", entry=None, **settings):
        tiny.write_jsonl("pages.jsonl", rows)
        dataset = {"name": "data", "tokenizer": tokenizer, "sequence_length": 32, "validation": 0}
        return {
            "sources": [{"name": "web", "path": "pages.jsonl", "shard_size": shard_size}],
            "datasets": [dataset | {"mix": [{"source": "web", **(entry or {})}]} | settings],
        }

    return make


@pytest.fixture
def chatting(packing):
    """Write rows with `messages`, and return a config that packs them with chatml. `...` removes a setting."""

    def make(rows, entry=None, **settings):
        config = packing(rows, "1MB", entry, **{"chat_template": "chatml", "sequence_length": 512} | settings)
        config["sources"][0] |= {key: key for key in ("messages", "tools") if key in rows[0]}
        return config | {"datasets": [{key: v for key, v in config["datasets"][0].items() if v is not ...}]}

    return make


@pytest.fixture
def training(packing):
    """Return a config that trains model `lm` on the demo's pages."""

    def make(architecture=tiny.ARCHITECTURE, validation=0.1, rows=tiny.PAGES, **train):
        settings = {"batch_size": 8, "precision": "fp32", "validation_blocks": 16} | train
        model = {"name": "lm", "dataset": "data", "architecture": architecture, "train": settings}
        return packing(rows, validation=validation) | {"models": [model]}

    return make
