"""The fetch job for a model or a tokenizer.

Files come through the Hugging Face cache and are copied out of it: compute nodes may not see that cache, and
clearing it must not break a run.
"""

import shutil
from functools import partial
from pathlib import Path
from typing import Any

from tokenmill.job import Job
from tokenmill.plan import hub, models
from tokenmill.plan.files import normal
from tokenmill.progress import log
from tokenmill.stored import new_folder


class FetchJob(Job):
    """Download a pinned model or tokenizer from the Hub."""

    version: int = 1
    model: models.ModelRef

    @property
    def title(self) -> str:
        return f"fetch {self.model}"


def fetch(job: FetchJob) -> None:
    model = job.model
    snapshot = _download(str(model.repo), model.identity, model.use)
    with new_folder(Path(model.folder)) as folder:
        for file in models.needed_files(snapshot, model.use):
            shutil.copyfile(file, folder / file.name)
    log.info(f"commit {model.identity} is in {model.folder}")


def cached_folder(name: str, use: models.Use) -> Path:
    """Return a folder for use outside the workflow: the one named, or one in the Hugging Face cache."""
    if (folder := Path(normal(name))).is_dir():
        models.require_files(folder, use, name)
        return folder
    repo, revision = models.hub_id(name)
    return _download(repo, revision or "main", use)


def _download(repo: str, revision: str, use: models.Use) -> Path:
    from huggingface_hub import snapshot_download

    def download(*patterns: str) -> Path:
        files: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": "*/*"}
        return Path(hub.request(f"{repo}@{revision}", partial(snapshot_download, repo, revision=revision, **files)))

    if use == "tokenizer":
        snapshot = download(*models.TOKENIZER_FILES)
    else:
        checkpoint = use == "checkpoint"
        settings = [*models.SETTINGS_FILES, *[*models.TOKENIZER_FILES, models.LITGPT_CONFIG] * checkpoint]
        for weights in [*models.WEIGHT_FILES, *[models.LITGPT_WEIGHTS] * checkpoint]:
            snapshot = download(*settings, weights)
            if any(snapshot.glob(weights)):
                break
    models.require_files(snapshot, use, repo)
    return snapshot
