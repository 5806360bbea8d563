"""Making a repository hold some files, with as little sent as may be.

Every commit also writes a list of the files that tokenmill has put there. So any machine can go on with an upload, and
can tell files that are no longer made from other people's.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock, Timeout
from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, constants

from tokenmill.errors import UserError
from tokenmill.plan.hashing import hash_file
from tokenmill.progress import Progress, log
from tokenmill.publish.repo import Repo
from tokenmill.stored import digest, read_json

LIST_FILE, LIST_VERSION = ".tokenmill.json", 1
CARD = "README.md"
# The most that the Hub's own client puts in one commit of a large upload.
FILES_A_COMMIT = 1000
# Rewritten files lie in the temporary folder only until they are sent.
FILES_AT_ONCE, BYTES_AT_ONCE = 256, 2_000_000_000


@dataclass
class File:
    path: str
    content: Path | bytes
    # Writes what is uploaded in place of `content`. `recipe` stands for all else that its result depends on.
    rewrite: Callable[[Path, Path], None] | None = None
    recipe: str = ""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def key(self) -> str:
        content = digest(self.content.hex()) if isinstance(self.content, bytes) else hash_file(self.content)
        return digest(f"{content} {self.recipe}")[:16]


@dataclass
class Outcome:
    commit: str | None
    files: int
    uploaded: int
    removed: int


def upload(repo: Repo, files: Sequence[File], rivals: Sequence[str], threads: int = 1) -> Outcome:
    """`rivals` are patterns of paths that readers would take in place of these files, or beside them."""
    with (
        _sole_uploader(repo),
        tempfile.TemporaryDirectory(prefix="tokenmill-") as scratch,
        ThreadPoolExecutor(threads) as pool,
    ):
        outcome = _Upload(repo, files, Path(scratch), pool).run(rivals)
    done = f"uploaded {outcome.uploaded:,} of {outcome.files:,} files and removed {outcome.removed:,}"
    log.info(f"{done}; {repo.url} ({'private' if repo.private else 'public'}) is at commit {outcome.commit}")
    return outcome


@contextmanager
def _sole_uploader(repo: Repo) -> Iterator[None]:
    """On this machine. One elsewhere is noticed by its commits."""
    (folder := Path(constants.HF_HUB_CACHE) / ".locks").mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f"tokenmill-{digest(repo.url.lower())}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info(f"another process is uploading to {repo.name}; waiting for it to end")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


class _Upload:
    def __init__(self, repo: Repo, files: Sequence[File], scratch: Path, pool: ThreadPoolExecutor) -> None:
        # The card comes last, as it speaks of the whole.
        self._files = sorted(files, key=lambda file: file.path == CARD)
        self._repo, self._scratch, self._pool = repo, scratch, pool
        self._commit, self._there = repo.head()
        # By path: the file's key, then the hashes by which the Hub may list it.
        self._ours = self._read_list(self._commit) if LIST_FILE in self._there else {}

    def _read_list(self, commit: str | None) -> dict[str, list[str]]:
        try:
            return dict(read_json(self._repo.download(LIST_FILE, commit, self._scratch), LIST_VERSION)["files"])
        except UserError as error:
            said = str(error).rpartition(f"{LIST_FILE} ")[2]
            raise UserError(f"{LIST_FILE} in {self._repo.name}: {said}") from None

    def _is_there(self, path: str) -> bool:
        return self._there.get(path) in self._ours.get(path, [])[1:]

    def run(self, rivals: Sequence[str]) -> Outcome:
        made = {file.path for file in self._files}
        for path in sorted(self._there.keys() - self._ours.keys() - made):
            if any(fnmatchcase(path, pattern) for pattern in rivals):
                raise UserError(
                    f"{self._repo.name} holds {path}, which tokenmill did not upload. Readers would take it for part "
                    "of this upload, so nothing is sent. Delete it there, or name another repository."
                )
        self._keys = dict(zip((file.path for file in self._files), self._pool.map(File.key, self._files), strict=True))
        new = [
            file
            for file in self._files
            if not self._is_there(file.path) or self._ours[file.path][0] != self._keys[file.path]
        ]
        if edited := [file.path for file in new if file.path in self._there and not self._is_there(file.path)]:
            log.warning(f"warning: replacing {_some(edited)}, put there by others. The history keeps what was there.")
        for card in (file.content for file in new if file.path == CARD):
            self._repo.check_card((card if isinstance(card, bytes) else card.read_bytes()).decode(errors="replace"))
        self._ours = {path: entry for path, entry in self._ours.items() if path in self._there}
        if stale := sorted(self._ours.keys() - made):
            log.info(f"removing {_some(stale)}, uploaded earlier and no longer made")
        # Removals come first, so that no commit gives a row twice.
        changes: list[str | File] = [*stale, *new]
        self._progress = Progress("sent", len(new), "files")
        for at in range(0, len(changes), FILES_A_COMMIT):
            self._make_commit(changes[at : at + FILES_A_COMMIT], is_last=at + FILES_A_COMMIT >= len(changes))
        if changes:
            self._verify(made)
        return Outcome(self._commit, len(made), len(new), len(stale))

    def _make_commit(self, changes: Sequence[str | File], is_last: bool) -> None:
        operations: list[CommitOperation] = []
        for path in (each for each in changes if isinstance(each, str)):
            operations.append(CommitOperationDelete(path, is_folder=False))
            del self._ours[path]
        for group in _groups([each for each in changes if isinstance(each, File)]):
            additions = list(self._pool.map(self._addition, group))
            self._repo.send(additions)
            for addition in additions:
                # A small file is sent with the commit. The client has let go of the others.
                if isinstance(addition.path_or_fileobj, str) and Path(addition.path_or_fileobj).parent == self._scratch:
                    addition.path_or_fileobj = Path(addition.path_or_fileobj).read_bytes()
            for staged in self._scratch.glob("*.staged"):
                staged.unlink()
            operations += additions
            self._progress.advance(len(group))
        listed = json.dumps({"version": LIST_VERSION, "files": self._ours}, sort_keys=True).replace("], ", "],\n")
        operations.append(CommitOperationAdd(LIST_FILE, listed.encode()))
        message = "Upload with tokenmill" if is_last else "Upload with tokenmill (unfinished)"
        if commit := self._repo.commit(operations, message, self._commit):
            self._commit = commit
            return
        # It may have been our own commit, whose answer was lost.
        self._commit, there = self._repo.head()
        if LIST_FILE not in there or self._read_list(self._commit) != self._ours:
            raise UserError(
                f"someone else committed to {self._repo.name} during this upload. When they are done, the same "
                "command goes on where it stopped."
            )

    def _addition(self, file: File) -> CommitOperationAdd:
        content = file.content
        if file.rewrite and isinstance(content, Path):
            file.rewrite(content, content := self._scratch / f"{digest(file.path)}.staged")
        addition = CommitOperationAdd(file.path, content)
        self._ours[file.path] = [self._keys[file.path], addition.upload_info.sha256.hex(), *_git_hash(content)]
        return addition

    def _verify(self, made: set[str]) -> None:
        """The client leaves out, without a word, a file that the repository's .gitignore names."""
        self._there = self._repo.head().hashes
        if wrong := [path for path in sorted(made) if not self._is_there(path)]:
            raise UserError(
                f"after the upload, {self._repo.name} lacks {_some(wrong)}, or holds other bytes. Does a .gitignore "
                "there name it, or is someone else uploading?"
            )


def _git_hash(content: Path | bytes) -> list[str]:
    """The Hub keeps no file of more than 10 MB in git itself."""
    if isinstance(content, Path) and content.stat().st_size > 2**24:
        return []
    data = content if isinstance(content, bytes) else content.read_bytes()
    return [hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()]


def _groups(files: Sequence[File]) -> Iterator[list[File]]:
    group, size = list[File](), 0
    for file in files:
        group.append(file)
        size += file.size
        if len(group) == FILES_AT_ONCE or size >= BYTES_AT_ONCE:
            yield group
            group, size = [], 0
    if group:
        yield group


def _some(paths: Sequence[str]) -> str:
    return f"{paths[0]} and {len(paths) - 1:,} more" if len(paths) > 1 else paths[0]
