"""Steps that make classifiers ready, and score shards with them."""

from typing import Any, cast

from tokenmill import layout
from tokenmill.classifier.job import CARD_FILE, ClassifierJob, CopyJob
from tokenmill.config.schema import Running, Screen
from tokenmill.plan.shards import store_list
from tokenmill.read.sample import Sample
from tokenmill.score import job as scoring
from tokenmill.score.screen.job import AuditJob, ScreenJob, ScreenSampleJob
from tokenmill.workflow.step import Step, make_step, named, remembered
from tokenmill.workflow.steps.files import FileSteps


class ScoreSteps(FileSteps):
    @remembered
    def classifier(self, classifier: str) -> Step:
        labels = store_list(named(self.plan.labels, classifier, "classifier with labels named"))
        settings, encoder = self.classifiers[classifier], self.plan.models[classifier]
        job = ClassifierJob(
            classifier=classifier,
            encoder=encoder,
            max_length=settings.max_length,
            labels=labels,
            text=settings.labels.text,
            score=settings.labels.score,
        )
        return make_step(job, [layout.TRAINED.format(classifier=classifier, key="{key}")], *self._fetched(encoder))

    @remembered
    def copy(self, classifier: str) -> Step:
        trained, folder = self.classifier(classifier), layout.CLASSIFIER.format(classifier=classifier)
        job = CopyJob(classifier=classifier, trained=trained.outputs[0])
        return make_step(job, [folder], trained, receipt=f"{folder}/{CARD_FILE}")

    @remembered
    def sample(self, classifier: str) -> Step:
        return make_step(scoring.SampleJob(classifier=classifier), [layout.SAMPLE.format(classifier=classifier)])

    def pages_for(self, classifier: str) -> Sample:
        users = {name: source for source in reversed(self.sources.values()) for name in source.score_with}
        return self.sample_of(named(users, classifier, "source scored with").name)

    @remembered
    def prepare(self, classifier: str) -> Step:
        model, given = named(self.plan.models, classifier, "classifier in use named"), self.classifiers[classifier]
        settings = scoring.Settings(
            classifier=classifier,
            model=None if given.labels else model,
            trained=self.classifier(classifier).outputs[0] if given.labels else None,
            running=Running(backend=given.backend, precision=given.precision),
            max_length=given.max_length,
            positive_label=given.positive_label,
        )
        upstream = [self.classifier(classifier)] if given.labels else self._fetched(model)
        output = layout.PREPARED.format(classifier=classifier, key="{key}")
        return make_step(scoring.PrepareJob(settings=settings), [output], *upstream, self.sample(classifier))

    def _scoring(self, source: str, classifier: str) -> tuple[dict[str, Any], Step, list[str]]:
        """What the jobs that run a classifier on a source have in common: fields, a step before them, and its model."""
        in_use = dict.fromkeys(named(self.sources, source, "source").score_with)
        named(in_use, classifier, f"classifier for source {source} named")
        prepared = self.prepare(classifier)
        settings = cast(scoring.PrepareJob, prepared.job).settings
        # They load the model too, so Snakemake must make it again if it was deleted.
        return {"settings": settings, "prepared": prepared.outputs[0], "source": source}, prepared, prepared.inputs[:-1]

    def _screen_of(self, classifier: str) -> Screen:
        screens = {name: each.screen for name, each in self.classifiers.items() if each.screen}
        return cast(Screen, named(screens, classifier, "classifier with a screen named"))

    @remembered
    def screen_sample(self, source: str, classifier: str) -> Step:
        planned, size = named(self.plan.sources, source, "source"), self._screen_of(classifier).sample
        job = ScreenSampleJob(
            source=source, classifier=classifier, reading=planned.reading, size=size, limit=planned.given.limit
        )
        return make_step(job, [layout.SCREEN_SAMPLE.format(source=source, classifier=classifier, key="{key}")])

    @remembered
    def screen(self, source: str, classifier: str) -> Step:
        (fields, prepared, model), sample = self._scoring(source, classifier), self.screen_sample(source, classifier)
        job = ScreenJob(sample=sample.outputs[0], screen=self._screen_of(classifier), **fields)
        step = make_step(
            job, [layout.SCREEN.format(source=source, classifier=classifier, key="{key}")], prepared, sample
        )
        step.inputs += model
        return step

    def top_of_all(self, source: str, classifier: str) -> float:
        """The largest `top` that ranks all rows of a source by this classifier, or 0."""
        found = [each[source] for each in self.plan.selections.values() if source in each]
        return max((s.top for s in found if s.top and not s.keep and s.classifiers[0] == classifier), default=0)

    @remembered
    def score(self, source: str, classifier: str, shard: str) -> Step:
        planned, (fields, prepared, model) = self.shard(source, shard), self._scoring(source, classifier)
        screen = [self.screen(source, classifier)] if self.classifiers[classifier].screen else []
        job = scoring.ScoreJob(
            screen=screen[0].outputs[0] if screen else None,
            reading=self.plan.sources[source].reading,
            shard=planned.ref,
            **fields,
        )
        output = layout.SCORED.format(source=source, classifier=classifier, shard=shard)
        step = make_step(job, [output], prepared, *screen, *self._files(source, planned), receipt=output)
        step.inputs += model
        return step

    @remembered
    def audit(self, source: str, classifier: str) -> Step:
        self.screen(source, classifier)
        job = AuditJob(source=source, classifier=classifier, shards=self.lists[source])
        output = layout.AUDIT.format(source=source, classifier=classifier)
        scored = (self.score(source, classifier, shard) for shard in self.positions[source])
        return make_step(job, [output], *scored, receipt=output)
