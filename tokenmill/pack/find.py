"""A dataset's folder, from its name or a path."""

from pathlib import Path

from tokenmill import layout
from tokenmill.errors import UserError, suggest

# The file by which a finished dataset is known: packed, or else kept.
_MARKS = (layout.MANIFEST, layout.KEPT_ACCOUNTS)


def find_dataset(given: str | Path, packed_only: bool = False) -> Path:
    """Return the dataset's dataset.json or, if it ends at kept text, its _accounts.json."""
    marks, path = _MARKS[:1] if packed_only else _MARKS, Path(given)
    folder = path.parent if path.name in layout.SPLITS else path
    candidates = [folder / Path(mark).name for mark in marks] + [
        layout.path(mark, dataset=str(given)) for mark in marks
    ]
    if found := next(filter(Path.is_file, candidates), None):
        return found
    names = {file.parent.name for mark in marks for file in Path().glob(mark.format(dataset="*"))}
    raise UserError(
        f"{str(given)!r} is neither the folder of a finished{' packed' * packed_only} dataset, nor the name of one "
        f"under {Path.cwd() / layout.RESULTS}. {suggest(path.name, names)}"
    )
