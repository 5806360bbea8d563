"""`tokenmill inspect`: telling what was named."""

import re

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.inspect.dataset import inspect_dataset
from tokenmill.pack.find import find_dataset
from tokenmill.progress import log


def inspect(given: str, block: int | None, split: str | None, trust: bool, as_json: bool) -> str:
    try:
        find_dataset(given)
    except UserError as error:
        if block is not None or split:
            raise
        return _model(given, trust, as_json, error)
    if trust:
        raise UserError(f"--trust-remote-code has no use with dataset {given!r}.")
    if re.fullmatch(layout.NAME, given) and (model := layout.path(layout.MODEL, model=given)).exists():
        log.info(f"this is the dataset. For the model of that name: tokenmill inspect {model}")
    return inspect_dataset(given, block, split, as_json)


def _model(given: str, trust: bool, as_json: bool, as_dataset: UserError) -> str:
    from tokenmill.export.find import find_model

    try:
        folder = find_model(given, "description")
    except UserError as error:
        raise UserError(f"as a dataset, {as_dataset}\nAs a model, {error}") from None

    from tokenmill.inspect.model import inspect_model

    return inspect_model(folder, given, trust, as_json)
