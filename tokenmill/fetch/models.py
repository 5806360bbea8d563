"""The fetch job for a model or a tokenizer.

Files come through the Hugging Face cache and are copied out of it: compute nodes may not see that cache, and
clearing it must not break a run.
"""

import shutil
from pathlib import Path

from tokenmill.job import Job
from tokenmill.plan import models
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
    from huggingface_hub import snapshot_download

    model = job.model

    def download(*patterns: str) -> Path:
        with models.hub_errors(f"{model}@{model.identity}"):
            return Path(
                snapshot_download(
                    str(model.repo), revision=model.identity, allow_patterns=list(patterns), ignore_patterns="*/*"
                )
            )

    if model.use == "tokenizer":
        snapshot = download(*models.TOKENIZER_FILES)
    else:
        for weights in models.WEIGHT_FILES:
            snapshot = download(*models.SETTINGS_FILES, weights)
            if any(snapshot.glob(weights)):
                break
    models.require_files(snapshot, model.use, str(model))
    with new_folder(Path(model.folder)) as folder:
        for file in models.needed_files(snapshot, model.use):
            shutil.copyfile(file, folder / file.name)
    log.info(f"commit {model.identity} is in {model.folder}")
