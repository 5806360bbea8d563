"""What a finished run made, read from the stages' own records."""

from collections.abc import Iterator
from pathlib import Path

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.evaluate.job import RESULT_VERSION
from tokenmill.keep.kept import KeptAccounts
from tokenmill.pack.manifest import Manifest
from tokenmill.score.screen.audit import Audit
from tokenmill.stored import read_json
from tokenmill.train.job import REPORT_FILE, REPORT_VERSION
from tokenmill.workflow.receipts import is_current
from tokenmill.workflow.steps import Steps


def summarise(steps: Steps) -> Iterator[str]:
    packed = steps.plan.tokenizers
    datasets = {name: steps.finished(name) for name in steps.datasets}
    scored = [(source.name, name) for source in steps.sources.values() for name in source.score_with]
    audits = {pair: steps.audit(*pair) for pair in scored if steps.classifiers[pair[1]].screen}
    for step in [
        *audits.values(),
        *datasets.values(),
        *map(steps.train, steps.models),
        *map(steps.export, steps.plan.exported),
        *steps.evaluate_all(),
    ]:
        if not is_current(step):
            raise UserError(f"{step.receipt} is missing, or was made with other settings. Run Snakemake first.")
    for (source, classifier), step in audits.items():
        yield f"The screen of {classifier} on {source}: {Audit.load(Path(step.outputs[0]))}"
    for dataset, step in datasets.items():
        path = Path(step.outputs[0])
        made = Manifest.load(path.parent) if dataset in packed else KeptAccounts.load(path)
        for source, accounts in made.sources.items():
            yield f"Dataset {dataset}, from {source}: {accounts}"
    for model in steps.models:
        report = read_json(layout.path(layout.CHECKPOINT, model=model) / REPORT_FILE, REPORT_VERSION)
        loss = report["loss"]
        yield (
            f"Model {model}: {loss['on']} loss {loss['before']:.2f} before and {loss['after']:.2f} after "
            f"training on {report['tokens']:,} tokens"
        )
    for model in steps.plan.exported:
        for evaluation in steps.evaluations:
            result = read_json(layout.path(layout.EVALUATION, model=model, evaluation=evaluation), RESULT_VERSION)
            figures = ", ".join(f"{metric} {result[metric]:.4f}" for metric in result["higher_is_better"])
            yield f"Model {model} on {evaluation}: {figures}"
        yield f"The model is in {layout.path(layout.MODEL, model=model)}"
    if is_current(steps.report()):
        yield f"The report is {layout.REPORT}"
