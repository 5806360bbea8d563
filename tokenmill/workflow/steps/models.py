"""Steps that make models."""

from tokenmill import layout
from tokenmill.convert.job import ConvertJob
from tokenmill.export import job as exporting
from tokenmill.plan.models import ModelRef
from tokenmill.train import job as training
from tokenmill.workflow.step import Step, make_step, named, remembered
from tokenmill.workflow.steps.datasets import DatasetSteps


class ModelSteps(DatasetSteps):
    @remembered
    def convert(self, folder: str) -> Step:
        source = self._starts[folder]
        return make_step(ConvertJob(source=source), [layout.CONVERTED], *self._fetched(source))

    def converted(self, key: str) -> Step:
        return named({step.job.key: step for step in map(self.convert, self._starts)}, key, "checkpoint to convert")

    @remembered
    def train(self, model: str) -> Step:
        planned = named(self.models, model, "model")
        given, origin = planned.given, planned.start
        upstream, start = [self.index(given.dataset)], None
        if origin:
            upstream.append(self.train(origin) if isinstance(origin, str) else self.convert(origin.folder))
            is_folder = isinstance(origin, ModelRef) and not origin.repo
            start = training.Start(name=str(origin), is_folder=is_folder, folder=upstream[-1].outputs[0])
        job = training.TrainJob(
            model=model, dataset=given.dataset, architecture=given.architecture, start=start, train=planned.recipe
        )
        folder = layout.CHECKPOINT.format(model=model)
        return make_step(job, [folder], *upstream, receipt=f"{folder}/{training.REPORT_FILE}")

    @remembered
    def export(self, model: str) -> Step:
        job, folder = exporting.ExportJob(model=model), layout.MODEL.format(model=model)
        return make_step(job, [folder], self.train(model), receipt=f"{folder}/{exporting.REPORT_FILE}")
