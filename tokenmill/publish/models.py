"""A model's or a classifier's folder as files to upload."""

from collections.abc import Sequence
from pathlib import Path

from tokenmill.errors import UserError
from tokenmill.export.job import REPORT_FILE, REPORT_VERSION
from tokenmill.plan.hashing import hash_file
from tokenmill.plan.models import FIRST_WEIGHT_FILES
from tokenmill.publish.upload import CARD, File
from tokenmill.stored import read_json

_OVERRIDES = (
    *("adapter_config.json", "generation_config.json", "classifier.json"),
    *("tokenizer.json", "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"),
    "additional_chat_templates/*",
)


def rivals_of(files: Sequence[File]) -> list[str]:
    """Return the files that would make stock transformers load another model than these."""
    paths = {file.path for file in files}
    return [*FIRST_WEIGHT_FILES[: next(at for at, name in enumerate(FIRST_WEIGHT_FILES) if name in paths)], *_OVERRIDES]


def model_files(folder: Path) -> list[File]:
    """Only what the export wrote, not what has been put beside it since."""
    written = read_json(folder / REPORT_FILE, REPORT_VERSION)["files"]
    for path in (path for path in written if path != CARD and hash_file(folder / path) != written[path]):
        raise UserError(f"{folder / path} has changed since it passed the gate. Delete {folder} to export it again.")
    return [File(path, folder / path) for path in (*written, REPORT_FILE)]


def classifier_files(folder: Path, name: str, repo: str) -> list[File]:
    from tokenmill.classifier import head
    from tokenmill.classifier.card import card_text
    from tokenmill.classifier.job import CARD_FILE

    card = card_text(name, repo, read_json(folder / CARD_FILE, head.VERSION), on_hub=True)
    others = (file for file in sorted(folder.glob("[!.]*")) if file.is_file() and file.name != CARD)
    return [*(File(file.name, file) for file in others), File(CARD, card.encode())]
