"""The files behind each named target, and the outputs that belong to none any more."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tokenmill import layout
from tokenmill.errors import UserError
from tokenmill.pack.job import PackJob
from tokenmill.plan import store
from tokenmill.plan.retire import RetireJob, unplanned
from tokenmill.workflow.step import Step
from tokenmill.workflow.steps import Steps

# What a user asks for. Other files are made again only when a job needs them.
_RESULTS = tuple(
    pattern.partition("{")[0]
    for pattern in (
        *(layout.CLASSIFIER, layout.SCORED, layout.AUDIT, layout.KEPT, layout.PACKED),
        *(layout.CHECKPOINT, layout.MODEL, layout.EVALUATION),
    )
)


def _with_deleted(steps: Iterable[Step]) -> list[str]:
    """Snakemake makes a deleted file again only if a target or a job that will run asks for it.

    To ask for every shard's files regardless would slow a dry run.
    """
    found = []
    for step in steps:
        found.append(last := max(step.outputs))
        if os.path.exists(last):
            results = (path for path in step.inputs + step.outputs if path.startswith(_RESULTS))
            found += (path for path in results if not os.path.exists(path))
    return found


class Targets:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._scored = [(source.name, name) for source in steps.sources.values() for name in source.score_with]

    @cached_property
    def stale(self) -> list[Path]:
        """The files of shards that left the plan. Their chunks are left to the index job: the old index names them."""
        stale = []
        for source, classifier in self._scored:
            folder = layout.path(layout.SCORED, source=source, classifier=classifier, shard="*").parent
            stale += unplanned(folder, {f"{shard}.parquet" for shard in self._steps.positions[source]})
        for source, files in self._steps.split_files.items():
            stale += unplanned(layout.path(layout.PARTS, source=source, file="*").parent, files)
        for dataset, sources in self._steps.plan.selections.items():
            accounts = layout.path(layout.KEPT_ACCOUNTS, dataset=dataset)
            stale += unplanned(accounts.parent, {accounts.name, *sources})
            for source in sources:
                planned = {f"{name}.parquet" for name in self._steps.positions[source]}
                stale += unplanned(accounts.parent / source, planned)
            if self._steps.datasets[dataset].dedup != "none":
                signed = {f"{source}.{name}.parquet" for source in sources for name in self._steps.positions[source]}
                stale += unplanned(
                    layout.path(layout.SIGNATURES, dataset=dataset, source="*", shard="*").parent, signed
                )
        return stale

    def retire_job(self) -> RetireJob:
        return RetireJob(paths=store.put(list(map(str, self.stale))))

    def fetch(self) -> list[str]:
        tasks = (self._steps.fetch_task(name).outputs[0] for name in self._steps.plan.tasks)
        return [*self._steps.hub, *self._steps.hub_files, *tasks]

    def score(self) -> list[str]:
        return [
            layout.SCORED.format(source=source, classifier=classifier, shard=shard)
            for source, classifier in self._scored
            for shard in self._steps.positions[source]
        ] + [*self._audits(self._scored), *self._retire()]

    def keep(self) -> list[str]:
        datasets = self._steps.datasets
        return _with_deleted(map(self._steps.count, datasets)) + self._audits_for(datasets) + self._retire()

    def pack(self) -> list[str]:
        """`--batch` cuts the sorted list. So it has one file a shard, and the index by a name that comes after them."""
        steps = list(map(self._steps.index, datasets := self._steps.plan.tokenizers))
        chunks = [each.outputs[0] for step in steps for each in step.upstream if isinstance(each.job, PackJob)]
        return chunks + _with_deleted(steps) + self._audits_for(datasets)

    def _audits(self, scored: Iterable[tuple[str, str]]) -> list[str]:
        return [self._steps.audit(*pair).outputs[0] for pair in scored if self._steps.classifiers[pair[1]].screen]

    def _audits_for(self, datasets: Iterable[str]) -> list[str]:
        """Whoever uses screened scores learns what the screen cost."""
        selections = [each for name in datasets for each in self._steps.plan.selections[name].values()]
        return self._audits((each.source, classifier) for each in selections for classifier in each.classifiers)

    def train(self) -> list[str]:
        models = self._steps.models
        datasets = (model.dataset for model in models.values())
        return [layout.CHECKPOINT.format(model=name) for name in models] + self._audits_for(datasets)

    def export(self) -> list[str]:
        datasets = (model.dataset for model in self._steps.models.values())
        return [layout.MODEL.format(model=name) for name in self._steps.plan.exported] + self._audits_for(datasets)

    def evaluate(self) -> list[str]:
        if not (steps := self._steps.evaluate_all()):
            raise UserError("this config needs both `models` and `evaluations` for there to be anything to evaluate.")
        return [step.outputs[0] for step in steps] + self.export()

    def report(self) -> list[str]:
        return [layout.REPORT, *self._retire()]

    def publish(self) -> list[str]:
        if not self._steps.plan.repos:
            raise UserError("nothing in this config has a `publish` key, so there is nothing to upload.")
        return [layout.PUBLISHED.format(kind=kind, repo=repo) for kind, repo in self._steps.plan.repos] + self._retire()

    def all(self) -> list[str]:
        """The report follows all else."""
        datasets = map(self._steps.finished, self._steps.datasets)
        return _with_deleted([*datasets, self._steps.report()]) + self._retire()

    def _retire(self) -> list[str]:
        # When a file was only removed from a source, nothing else would give Snakemake a reason to start.
        return [layout.RETIRED_FLAG] if self.stale else []
