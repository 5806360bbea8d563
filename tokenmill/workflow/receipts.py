"""Which job made an output, as the output itself says. Snakemake knows this too, but only while .snakemake/ exists."""

import os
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
    path = Path(step.receipt)
    try:
        notes = parquet_notes(pq.read_metadata(path).metadata, path) if path.suffix == ".parquet" else read_json(path)
    except (UserError, OSError, pa.ArrowException):
        return False
    return notes.get("made_by") == step.job.digest
