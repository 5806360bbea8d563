"""Scored or kept rows as the files and the card of a data set."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import __version__, markdown
from tokenmill.errors import UserError
from tokenmill.export.lineage import source_lines
from tokenmill.markdown import code
from tokenmill.plan.shards import load_list
from tokenmill.publish.job import PublishJob, Subset
from tokenmill.publish.schema import common_schema, rewrite
from tokenmill.publish.upload import CARD, File
from tokenmill.read.cells import JSON_FIELD
from tokenmill.read.tables import table_errors

# The Hub takes at most 10,000 entries in a folder.
FILES_A_FOLDER = 5000
# Raised whenever a rewritten file would hold other rows.
_REWRITE_VERSION = 1
_HOLDS = {"scored": "Every row of its sources, with the classifier's scores.", "kept": "The rows that were kept."}


@dataclass
class _Laid:
    subset: Subset
    files: list[File]
    schema: pa.Schema
    # By source.
    rows: dict[str, int]

    @property
    def patterns(self) -> list[str]:
        return [f"data/{self.subset.name}/{source}/*/*.parquet" for source, rows in self.rows.items() if rows]


def data_files(job: PublishJob) -> tuple[list[File], list[str]]:
    """Return the files, and the patterns by which the card names them."""
    laid = [_lay_out(subset) for subset in job.subsets or ()]
    card = File(CARD, "\n".join(_card(job, laid)).encode())
    return [*(file for each in laid for file in each.files), card], [p for each in laid for p in each.patterns]


def _lay_out(subset: Subset) -> _Laid:
    paths, schemas, rows, distinct = {}, {}, {part.origin.name: 0 for part in subset.parts}, dict[bytes, pa.Schema]()
    for part in subset.parts:
        source = part.origin.name
        for position, shard in enumerate(load_list(part.shards)):
            with table_errors(path := Path(part.folder, f"{shard.name}.parquet")), pq.ParquetFile(path) as file:
                schema, count = file.schema_arrow.remove_metadata(), file.metadata.num_rows
            if count:
                paths[path] = f"data/{subset.name}/{source}/{position // FILES_A_FOLDER:03}/{path.name}"
                schemas[path] = distinct.setdefault(schema.serialize().to_pybytes(), schema)
                rows[source] += count
    if not paths:
        raise UserError(f"subset {subset.name!r} would have no rows.")
    schema = common_schema(schemas)
    recipe = f"{_REWRITE_VERSION} {schema.serialize().hex().decode()}"
    files = [File(there, here, partial(rewrite, schema), recipe) for here, there in paths.items()]
    return _Laid(subset, files, schema, rows)


def _card(job: PublishJob, laid: list[_Laid]) -> Iterator[str]:
    configs = [{"config_name": e.subset.name, "data_files": [{"split": "train", "path": e.patterns}]} for e in laid]
    yield markdown.header(
        ({"license": job.license} if job.license else {}) | {"tags": ["tokenmill"], "configs": configs}
    )
    yield f"# {code(job.repo)}\n\nMade with tokenmill {__version__}.\n"
    yield "```python\nfrom datasets import load_dataset\n"
    yield f'rows = load_dataset("{job.repo}", "{laid[0].subset.name}", split="train")\n```'
    for each in laid:
        yield f"\n## Subset {code(each.subset.name)}\n"
        yield f"{_HOLDS[each.subset.holds]} There are {sum(each.rows.values()):,}, in {len(each.files):,} files.\n"
        for part in each.subset.parts:
            yield from source_lines(part.origin, f"{each.rows[part.origin.name]:,} rows")
        yield "\nIts columns are null in rows that lack them:\n"
        for field in each.schema:
            yield f"- {code(field.name)}: {'JSON text' if field.metadata == JSON_FIELD else code(field.type)}"
    yield ""
