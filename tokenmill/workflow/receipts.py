"""Which job made an output, as the output itself says. Snakemake knows this too, but only while .snakemake/ exists."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill.errors import UserError
from tokenmill.stored import parquet_notes, read_json
from tokenmill.workflow.steps import Step

_ANY_VERSION = 2**31


def is_current(step: Step) -> bool:
    """Tell whether a step's outputs exist and come from the job that is planned now."""
    if not all(map(os.path.exists, step.outputs)):
        return False
    if not step.receipt:
        return True
    path = Path(step.receipt)
    try:
        if path.suffix == ".parquet":
            notes = parquet_notes(pq.read_metadata(path).metadata, _ANY_VERSION, path)
        else:
            notes = read_json(path)
    except (UserError, OSError, pa.ArrowException):
        return False
    return notes.get("made_by") == step.job.digest
