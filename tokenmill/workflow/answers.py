"""What rules ask of a plan beside a job's inputs and its tracked param. Methods take some of the wildcards."""

import json

from tokenmill import gpus
from tokenmill.workflow.step import named
from tokenmill.workflow.steps import Steps


class Untracked:
    """Values for a job's command that must not redo anything when they change."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def pages(self, classifier: str) -> str:
        return self._steps.pages_for(classifier).model_dump_json(exclude_none=True)

    def source(self, source: str) -> str:
        return self._steps.sample_of(source).model_dump_json(exclude_none=True)

    def top_of_all(self, source: str, classifier: str) -> str:
        return str(self._steps.top_of_all(source, classifier))

    def documents(self, dataset: str) -> str:
        samples = self._steps.documents_for(dataset)
        return json.dumps({source: sample.model_dump(exclude_none=True) for source, sample in samples.items()})

    def made_from(self, dataset: str) -> str:
        """It names Hub commits, and a new commit with the same files is no change."""
        return self._steps.made_from(dataset).model_dump_json(exclude_defaults=True)

    def commit(self, folder: str, file: str) -> str:
        return str(self._steps.hub_files[self._steps.fetch_data(folder, file).outputs[0]][1])

    def execution(self, model: str) -> str:
        return named(self._steps.models, model, "model").given.train.execution.model_dump_json(exclude_defaults=True)


class LocalThreads:
    """A stage's share of `--cores`, where that is not a fixed number."""

    def __init__(self, steps: Steps, cores: int) -> None:
        self._steps, self._cores = steps, cores

    def pack(self, dataset: str) -> int:
        """Half of a pack job is Python, so cores are better spent on other shards for as long as there are any."""
        sources = named(self._steps.plan.selections, dataset, "dataset")
        return max(1, min(8, self._cores // sum(len(self._steps.shards[source]) for source in sources)))

    def score(self, source: str, classifier: str) -> int:
        """On a GPU the threads tokenize, and two jobs take turns on each: one starts up while the other computes."""
        shards = len(named(self._steps.shards, source, "source"))
        devices = 0 if named(self._steps.classifiers, classifier, "classifier").needs_cpu else gpus.count()
        return min(16, max(1, self._cores // min(shards, 2 * devices)) if devices else max(4, self._cores // shards))

    def train(self, model: str) -> int:
        return max(16, 2 * named(self._steps.models, model, "model").given.train.devices)
