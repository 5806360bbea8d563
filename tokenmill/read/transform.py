"""`transform`: the user's own function from a row to a document. It is the only user code that tokenmill runs."""

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from tokenmill.errors import UserError, first_line, suggest
from tokenmill.job import Frozen
from tokenmill.plan.files import normal
from tokenmill.plan.hashing import hash_file
from tokenmill.read.cells import BadRow, Row


class Transform(Frozen):
    path: str
    function: str
    hash: str

    def __str__(self) -> str:
        return f"{self.path}:{self.function}"


def pin_transform(given: str) -> Transform:
    path, _, function = given.rpartition(":")
    if not os.path.isfile(path := normal(path)):
        raise UserError(f"transform: there is no file {path}. Relative paths start at {Path.cwd()}.")
    return Transform(path=path, function=function, hash=hash_file(path))


def load_transform(transform: Transform) -> Callable[[Row], Any]:
    # Compiled from the text: an import could take a cached .pyc of an older file with the same size and date.
    code = Path(transform.path).read_bytes()
    if hash_file(transform.path) != transform.hash:
        raise UserError(f"{transform.path} changed after this run was planned. Run Snakemake again.")
    module = ModuleType(f"transform_{transform.hash}")
    module.__file__, sys.modules[module.__name__] = transform.path, module
    try:
        exec(compile(code, transform.path, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"cannot load {_failure(transform, error)}.") from None
    if not callable(function := vars(module).get(transform.function)):
        names = [name for name, value in vars(module).items() if callable(value)]
        raise UserError(
            f"{transform.path} has no function {transform.function!r}. {suggest(transform.function, names)}"
        )

    def call(row: Row) -> Any:
        try:
            return function(row)
        except Exception as error:
            raise BadRow(f"the transform failed in {_failure(transform, error)}") from None

    return call


def _failure(transform: Transform, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == transform.path]
    return f"{transform.path}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {first_line(error)}"
