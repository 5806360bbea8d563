"""The split job: a gzip file cannot be entered in the middle, so it is rewritten once as separate parts."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.job import Job
from tokenmill.plan.hashing import BLOCK, hash_file
from tokenmill.plan.pieces import Piece, verify
from tokenmill.plan.shards import stem
from tokenmill.progress import Progress, log
from tokenmill.stored import digest, new_folder, read_json, write_json

VERSION = 1
PARTS_FILE = "parts.json"


class SplitJob(Job):
    """Cut a large gzip file into parts."""

    version: int = 1
    source: str
    # The file, as its first part.
    file: Piece

    @property
    def title(self) -> str:
        return f"split {self.file.path}"


def split_name(piece: Piece) -> str:
    assert piece.part
    return f"{stem(piece.path)}-{digest(str((piece.path, piece.hash, piece.part[1])))[:10]}"


def parts_folder(source: str, piece: Piece) -> Path:
    return layout.path(layout.PARTS, source=source, file=split_name(piece))


def gzip_lines(path: str) -> Iterator[bytes]:
    number = 0
    try:
        with gzip.open(path) as file:
            for line in file:
                number += 1
                yield line
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path}, line {number + 1}: not a whole gzip file ({error}). Copy it again.") from None


def split(job: SplitJob) -> None:
    assert job.file.part
    count = job.file.part[1]
    # A first pass finds the length of the text. Cutting by the position in the archive would save it, but would make
    # the parts depend on the decompressor's buffer.
    log.info("measuring the text")
    total = sum(map(len, gzip_lines(job.file.path)))
    progress = Progress("wrote", total // BLOCK, "MB")
    lines, written, row = gzip_lines(job.file.path), 0, 1
    with new_folder(parts_folder(job.source, job.file)) as folder:
        parts = []
        for index in range(count):
            path, first_row = folder / f"{index:05d}.jsonl.zst", row
            with pa.output_stream(path, compression="zstd", buffer_size=BLOCK) as part:
                while written * count < total * (index + 1) and (line := next(lines, b"")):
                    part.write(line)
                    written, row = written + len(line), row + 1
                    progress.advance(written // BLOCK - progress.done)
            parts.append({"name": path.name, "first_row": first_row, "hash": hash_file(path)})
        verify(job.file)
        write_json(folder / PARTS_FILE, {"version": VERSION, "hash": job.file.hash, "parts": parts})
    log.info(f"{row - 1:,} lines in {count} parts")


def locate_part(source: str, piece: Piece) -> tuple[Path, int]:
    """Return the file that holds a part and the number of its first line, having checked that it is the planned one."""
    assert piece.part
    folder, (index, count) = parts_folder(source, piece), piece.part
    listing = read_json(folder / PARTS_FILE, VERSION)
    if listing["hash"] == piece.hash and len(listing["parts"]) == count:
        part = listing["parts"][index]
        if hash_file(folder / part["name"]) == part["hash"]:
            return folder / part["name"], part["first_row"]
    raise UserError(f"{folder} does not hold the planned parts of {piece.path}. Delete it and run Snakemake again.")
