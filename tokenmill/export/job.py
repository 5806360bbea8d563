"""What an exported model depends on."""

from tokenmill.job import Job

REPORT_VERSION = 1
REPORT_FILE = "export.json"


class ExportJob(Job):
    """Write a litgpt checkpoint as a transformers folder, if both give the same logits."""

    version: int = 1
    model: str

    @property
    def title(self) -> str:
        return f"export {self.model}"
