"""What a finished run made, read from the stages' own records."""

from collections.abc import Iterator

from tokenmill import layout
from tokenmill.config.schema import Config
from tokenmill.errors import UserError
from tokenmill.pack.manifest import Manifest
from tokenmill.stored import read_json
from tokenmill.train.job import REPORT_FILE, REPORT_VERSION


def summarise(config: Config) -> Iterator[str]:
    needed = [layout.path(layout.MANIFEST, dataset=dataset.name) for dataset in config.datasets]
    for path in needed + [layout.path(layout.MODEL, model=model.name) for model in config.models]:
        if not path.exists():
            raise UserError(f"{path} has not been made yet. Run Snakemake first.")
    for dataset in config.datasets:
        for source, accounts in Manifest.load(dataset.name).sources.items():
            yield f"Dataset {dataset.name}, from {source}: {accounts}"
    for model in config.models:
        report = read_json(layout.path(layout.CHECKPOINT, model=model.name) / REPORT_FILE, REPORT_VERSION)
        loss = report["loss"]
        yield (
            f"Model {model.name}: {loss['on']} loss {loss['before']:.2f} before and {loss['after']:.2f} after "
            f"training on {report['tokens']:,} tokens"
        )
        yield f"The model is in {layout.path(layout.MODEL, model=model.name)}"
