"""Which job made an output, as the output itself says. Snakemake knows this too, but only while .snakemake/ exists."""

import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import UserError
from tokenmill.stored import parquet_notes, read_json
from tokenmill.workflow.step import Step


def is_current(step: Step) -> bool:
    """Tell whether a step's outputs exist and come from the job that is planned now."""
    assert step.receipt
    if not all(map(os.path.exists, step.outputs)):
        return False
    try:
        return _made_by(Path(step.receipt)) == step.job.digest
    except (UserError, OSError, pa.ArrowException):
        return False


def _made_by(path: Path) -> str | None:
    if path.suffix == ".html":
        found = re.search(rb"<!-- made_by (\w+) -->", path.read_bytes())
        return found[1].decode() if found else None
    notes = parquet_notes(pq.read_metadata(path).metadata, path) if path.suffix == ".parquet" else read_json(path)
    return notes.get("made_by")
