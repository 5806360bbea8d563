"""Steps that make an evaluation's data ready, for the datasets that must avoid it and the models that meet it."""

from tokenmill import layout
from tokenmill.evaluate.job import FetchedTask, FetchTaskJob, HeldOut, NgramsJob
from tokenmill.workflow.step import Step, make_step, named, remembered
from tokenmill.workflow.steps.scores import ScoreSteps


class EvaluationSteps(ScoreSteps):
    @remembered
    def fetch_task(self, evaluation: str) -> Step:
        return make_step(FetchTaskJob(task=self.plan.tasks[evaluation]), [layout.FETCHED_TASK])

    def fetched_task(self, key: str) -> Step:
        return named({step.job.key: step for step in map(self.fetch_task, self.plan.tasks)}, key, "task to fetch")

    def _data_of(self, evaluation: str) -> tuple[HeldOut | FetchedTask, list[Step]]:
        if source := named(self.evaluations, evaluation, "evaluation").source:
            files = {step.job.digest: step for shard in self.shards[source] for step in self._files(source, shard)}
            held = HeldOut(source=source, reading=self.plan.sources[source].reading, shards=self.lists[source])
            return held, list(files.values())
        fetched = self.fetch_task(evaluation)
        return FetchedTask(task=self.plan.tasks[evaluation], folder=fetched.outputs[0]), [fetched]

    @remembered
    def ngrams(self, evaluation: str) -> Step:
        (on, upstream), output = self._data_of(evaluation), layout.NGRAMS.format(evaluation=evaluation)
        return make_step(NgramsJob(evaluation=evaluation, on=on), [output], *upstream, receipt=output)
