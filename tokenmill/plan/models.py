"""Models and tokenizers, pinned: one from the Hub to a commit in tokenmill.lock, a local one to its files' hashes."""

import os
import re
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Literal

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.job import Frozen
from tokenmill.plan import hub, lock
from tokenmill.plan.files import normal
from tokenmill.plan.hashing import ScanCache, hash_file
from tokenmill.stored import canonical, digest

# A checkpoint is a model with its tokenizer, in transformers' form or in litgpt's.
Use = Literal["model", "tokenizer", "checkpoint"]

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"),
    *("chat_template.jinja", "chat_template.json"),
)
SETTINGS_FILES = ("*.json", "*.txt", "*.model", "*.codes")
# In order of preference: a repository often holds the same weights in both forms.
WEIGHT_FILES = ("*.safetensors", "pytorch_model*.bin")
LITGPT_WEIGHTS, LITGPT_CONFIG = "lit_model.pth", "model_config.yaml"

_HUB_ID = re.compile(r"(?P<repo>(\w[\w.-]*/)?\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


class ModelRef(Frozen):
    """A folder that jobs load from. `identity` is a commit of the Hub `repo`, or else a hash of its files."""

    use: Use
    folder: str
    identity: str
    repo: str | None = None

    def __str__(self) -> str:
        return self.repo or self.folder

    def open(self) -> Path:
        """Return the folder, having checked that a local one still holds what was planned."""
        folder = Path(self.folder)
        if not self.repo and identity_of(folder, self.use) != self.identity:
            raise UserError(f"{folder} changed after this run was planned. Run Snakemake again.")
        return folder


def needed_files(folder: Path, use: Use) -> list[Path]:
    """Return the files that loading reads. Editing any other, such as the card, redoes nothing."""

    def matching(*patterns: str) -> list[Path]:
        return sorted(file for file in folder.iterdir() if any(fnmatch(file.name, p) for p in patterns))

    if use == "tokenizer":
        return matching(*TOKENIZER_FILES)
    if use == "checkpoint":
        weights = ["*.index.json"] if is_transformers(folder) else [LITGPT_CONFIG, LITGPT_WEIGHTS]
        return matching(*TOKENIZER_FILES, *weights) + next(filter(None, map(matching, WEIGHT_FILES)), [])
    return matching(*SETTINGS_FILES) + next(filter(None, map(matching, WEIGHT_FILES)), [])


def is_transformers(folder: Path) -> bool:
    return (folder / "config.json").exists() and any(any(folder.glob(pattern)) for pattern in WEIGHT_FILES)


def require_files(folder: Path, use: Use, name: str) -> None:
    needs = f"config.json and {' or '.join(WEIGHT_FILES)}"
    if use == "model" and not is_transformers(folder):
        raise UserError(f"{name} is not a transformers model: that needs {needs}.")
    is_litgpt = (folder / LITGPT_WEIGHTS).exists() and (folder / LITGPT_CONFIG).exists()
    if use == "checkpoint" and not (is_litgpt or is_transformers(folder)):
        raise UserError(f"{name} is not a model: that needs {needs}, or {LITGPT_CONFIG} and {LITGPT_WEIGHTS}.")
    if use != "model" and not (folder / "tokenizer.json").exists():
        raise UserError(f"{name} has no tokenizer.json. Save it with a fast tokenizer's save_pretrained().")


def identity_of(folder: Path, use: Use, hash_of: Callable[[str], str] = hash_file) -> str:
    return digest(canonical({file.name: hash_of(str(file)) for file in needed_files(folder, use)}))


def hub_id(name: str) -> tuple[str, str | None]:
    """Return the repository and revision of a name that is no folder."""
    if os.path.exists(normal(name)) or not (match := _HUB_ID.fullmatch(name)):
        raise UserError(f"{name!r} is neither a folder nor a Hub id. Relative paths start at {Path.cwd()}.")
    return match["repo"], match["revision"]


def pin(name: str, use: Use, cache: ScanCache) -> ModelRef:
    """Resolve a local folder, a Hub id or `id@revision`. Only an id that is not in the lock file needs the network."""
    if os.path.isdir(folder := normal(name)):
        require_files(Path(folder), use, folder)
        identity = identity_of(Path(folder), use, lambda path: cache.get(path, "hash", partial(hash_file, path)))
        return ModelRef(use=use, folder=folder, identity=identity)
    repo, revision = hub_id(name)
    locked = lock.read()
    if name not in locked.models:
        locked.models[name] = _commit(repo, revision)
        lock.write(locked)
    commit = locked.models[name]
    fetched = layout.FETCHED.format(folder=f"{repo.replace('/', '--')}.{commit[:12]}.{use}")
    return ModelRef(use=use, folder=fetched, identity=commit, repo=repo)


def _commit(repo: str, revision: str | None) -> str:
    from huggingface_hub import constants, model_info, snapshot_download

    def ask() -> str:
        if constants.HF_HUB_OFFLINE:
            return Path(snapshot_download(repo, revision=revision, local_files_only=True)).name
        return str(model_info(repo, revision=revision, timeout=30).sha)

    return hub.request(f"{repo}@{revision}" if revision else repo, ask, hub.ATTEMPTS_TO_PLAN)
