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
            (copy := folder / file.relative_to(snapshot)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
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

    def download(*patterns: str, ignored: str | None = "*/*") -> Path:
        files: dict[str, Any] = {"allow_patterns": list(patterns), "ignore_patterns": ignored}
        return Path(hub.request(f"{repo}@{revision}", partial(snapshot_download, repo, revision=revision, **files)))

    settings = [*models.TOKENIZER_FILES] if use != "model" else []
    settings += models.SETTINGS_FILES if use != "tokenizer" else []
    settings += [*models.KEPT_FILES, "*.py"] if use in ("export", "description") else []
    snapshot = download(*settings)
    if use != "tokenizer" and not (use == "description" and (snapshot / "config.json").exists()):
        # By its commit, lest the branch move between two downloads.
        revision, litgpt = snapshot.name, [(models.LITGPT_WEIGHTS, models.LITGPT_CONFIG)] * (use != "model")
        for weights in [*zip(models.WEIGHT_FILES), *litgpt]:
            if any(download(*weights).glob(weights[0])):
                break
    if use == "export":
        download(f"{models.TEMPLATES_FOLDER}/*.jinja", ignored=None)
    models.require_files(snapshot, use, repo)
    return snapshot
