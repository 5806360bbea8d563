"""What the start of a continued run depends on."""

from tokenmill.job import Job
from tokenmill.plan.models import ModelRef

REPORT_VERSION = 1
REPORT_FILE = "conversion.json"


class ConvertJob(Job):
    """Write someone else's model as a litgpt checkpoint, if both give the same logits."""

    version: int = 2
    source: ModelRef

    @property
    def title(self) -> str:
        return f"convert {self.source}"
