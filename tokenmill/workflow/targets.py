"""The files behind each named target, and the outputs that belong to none any more."""

from functools import cached_property
from pathlib import Path

from tokenmill import layout
from tokenmill.plan import store
from tokenmill.plan.retire import RetireJob, unplanned
from tokenmill.workflow.steps import Steps


class Targets:
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._scored = [(source.name, name) for source in steps.sources.values() for name in source.score_with]

    @cached_property
    def stale(self) -> list[Path]:
        """Old scored files and parts. Old chunks are left to the index job, as until then the old index names them."""
        stale = []
        for source, classifier in self._scored:
            folder = layout.path(layout.SCORED, source=source, classifier=classifier, shard="*").parent
            stale += unplanned(folder, {f"{shard}.parquet" for shard in self._steps.positions[source]})
        for source, files in self._steps.split_files.items():
            stale += unplanned(layout.path(layout.PARTS, source=source, file="*").parent, files)
        return stale

    def retire_job(self) -> RetireJob:
        return RetireJob(paths=store.put(list(map(str, self.stale))))

    def fetch(self) -> list[str]:
        return list(self._steps.hub)

    def score(self) -> list[str]:
        return [
            layout.SCORED.format(source=source, classifier=classifier, shard=shard)
            for source, classifier in self._scored
            for shard in self._steps.positions[source]
        ] + self._retire()

    def pack(self) -> list[str]:
        indexes = [self._steps.index(dataset) for dataset in self._steps.datasets]
        # The chunks too: Snakemake makes a deleted file again only if a target or a job that will run asks for it.
        return [path for step in indexes for path in step.inputs + step.outputs if path not in self._steps.hub]

    def train(self) -> list[str]:
        return [layout.CHECKPOINT.format(model=model) for model in self._steps.models]

    def export(self) -> list[str]:
        return [layout.MODEL.format(model=model) for model in self._steps.models]

    def all(self) -> list[str]:
        classifiers = [layout.CLASSIFIER.format(classifier=name) for name in self._steps.plan.labels]
        return classifiers + self.score() + self.pack() + self.train() + self.export()

    def _retire(self) -> list[str]:
        # When a file was only removed from a source, nothing else would give Snakemake a reason to start.
        return [layout.RETIRED_FLAG] if self.stale else []
