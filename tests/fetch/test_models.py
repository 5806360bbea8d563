"""The real huggingface_hub client, run by Snakemake, against a loopback server."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.drive import files_under, snakemake, would_run

OLD, NEW = "1" * 40, "2" * 40


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        server, path = self.server, self.path.split("?")[0]
        server.requests.append(path)
        status, body, headers = 404, b"", {"X-Error-Code": "RepoNotFound"}
        if match := re.fullmatch(r"/api/models/me/tok(?:/revision/(.+))?", path):
            commit = server.branches.get(match[1] or "main", match[1])
            if commit in (OLD, NEW):
                info = {"id": "me/tok", "sha": commit, "siblings": [{"rfilename": name} for name in server.files]}
                status, body, headers = 200, json.dumps(info).encode(), {}
            else:
                headers = {"X-Error-Code": "RevisionNotFound"}
        elif match := re.fullmatch(r"/me/tok/resolve/(\w+)/(.+)", path):
            status, body = 200, server.files[match[2]]
            headers = {"X-Repo-Commit": match[1], "ETag": hashlib.sha1(body).hexdigest()}
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tokenizer, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.branches = [], {"main": OLD, "v2": NEW}
        server.files = {path.name: path.read_bytes() for path in Path(tokenizer).iterdir()}
        server.files["model.safetensors"] = b"weights"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(Path("cache").absolute()))
        monkeypatch.delenv("HF_HUB_CACHE", raising=False)
        yield server
        server.shutdown()


def locked():
    return yaml.safe_load(Path("tokenmill.lock").read_text())["models"]


def test_a_commit_is_pinned_once_and_after_fetch_nothing_needs_the_hub(hub, packing):
    assert would_run(config=packing(tokenizer="me/tok", shard_size="1MB"))["fetch_model"] == 1
    assert locked() == {"me/tok": OLD}
    assert not Path("results").exists()

    hub.branches["main"] = NEW
    snakemake("fetch")
    assert f"/me/tok/resolve/{OLD}/tokenizer.json" in hub.requests
    assert [Path(path).name for path in files_under("results")] == [
        ".snakemake_timestamp",
        "tokenizer.json",
        "tokenizer_config.json",
    ]

    hub.requests.clear()
    shutil.rmtree("cache")
    snakemake()
    assert Path("results/packed/data/train/index.json").exists()
    assert hub.requests == []

    Path("tokenmill.lock").write_text(re.sub(r".*me/tok.*\n", "", Path("tokenmill.lock").read_text()))
    assert would_run() == {"fetch_model": 1, "pack_shard": 1, "index_dataset": 1}
    assert locked() == {"me/tok": NEW}


def test_a_revision_is_pinned_and_wrong_names_are_reported_together(hub, packing):
    config = packing()
    names = ("me/tok@v2", "me/tok@v3", "me/nothing", "./missing")
    config["datasets"] = [
        config["datasets"][0] | {"name": f"d{at}", "tokenizer": name} for at, name in enumerate(names)
    ]
    console = snakemake("-n", config=config, fails=True, env={"HF_TOKEN": "hf_secret"})
    assert locked() == {"me/tok@v2": NEW}
    assert "datasets[d1].tokenizer: me/tok@v3: the Hub repository has no such branch" in console
    assert "datasets[d2].tokenizer: 'me/nothing' is not a folder, and the Hub does not give it out" in console
    assert "datasets[d3].tokenizer: './missing' is neither a folder nor a Hub id" in console
    assert "hf_secret" not in console


def test_an_unlocked_model_without_a_network_is_a_plain_error(hub, packing):
    console = snakemake("-n", config=packing(tokenizer="me/tok"), fails=True, env={"HF_HUB_OFFLINE": "1"})
    assert "cannot reach the Hub for me/tok" in console
