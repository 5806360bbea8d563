"""What an exported model depends on."""

from tokenmill.config.export import Export
from tokenmill.job import Job
from tokenmill.plan.models import ModelRef

REPORT_VERSION = 1
REPORT_FILE = "export.json"


class ExportJob(Job):
    """Write a checkpoint as a transformers folder, if both give the same logits."""

    version: int = 2
    model: str
    # A model that the config trains, or someone else's.
    source: str | ModelRef
    settings: Export

    @property
    def title(self) -> str:
        return f"export {self.model}"
