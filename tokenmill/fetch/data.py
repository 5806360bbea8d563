"""The fetch job for one file of a Hub data set. It bypasses the Hugging Face cache, which would hold a second copy."""

import hashlib
import tempfile
from pathlib import Path

from tokenmill.fetch.pieces import fetched_folder
from tokenmill.job import Job
from tokenmill.plan import hub
from tokenmill.plan.pieces import HubFile
from tokenmill.progress import log
from tokenmill.stored import new_folder


class FetchDataJob(Job):
    """Download one file of a Hub data set, and check it against the Hub's hash."""

    version: int = 1
    file: HubFile

    @property
    def title(self) -> str:
        return f"fetch {self.file.repo}/{self.file.path}"


def fetch_data(job: FetchDataJob, commit: str) -> None:
    from huggingface_hub import hf_hub_download

    file = job.file
    with new_folder(Path(fetched_folder(file))) as folder, tempfile.TemporaryDirectory(dir=folder) as staging:

        def download() -> Path:
            path = Path(hf_hub_download(file.repo, file.path, repo_type="dataset", revision=commit, local_dir=staging))
            if _hash(path, file) != file.hash:
                path.unlink()
                raise hub.Damaged("what came does not have the hash in tokenmill.lock")
            return path

        path = hub.request(f"{file.repo}/{file.path}", download)
        path.rename(folder / path.name)
    log.info(f"{file.size:,} bytes are in {fetched_folder(file)}")


def _hash(path: Path, file: HubFile) -> str:
    start = hashlib.sha256() if len(file.hash) == 64 else hashlib.sha1(b"blob %d\0" % file.size)
    with path.open("rb") as content:
        return hashlib.file_digest(content, lambda: start).hexdigest()
