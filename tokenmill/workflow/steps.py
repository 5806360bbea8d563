"""Every job of a plan, with the files that it reads. A method's arguments are its rule's wildcards."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

from tokenmill import layout
from tokenmill.classifier.job import CARD_FILE, ClassifierJob, CopyJob
from tokenmill.errors import UserError, suggest
from tokenmill.export import job as exporting
from tokenmill.fetch.models import FetchJob
from tokenmill.job import Job
from tokenmill.keep.job import Selection, TopJob
from tokenmill.pack import job as packing
from tokenmill.plan.models import ModelRef
from tokenmill.plan.shards import Shard, store_list
from tokenmill.plan.split import SplitJob, parts_folder, split_name
from tokenmill.score import job as scoring
from tokenmill.stored import digest
from tokenmill.train import job as training
from tokenmill.workflow.plan import Plan

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., "Step"])


@dataclass
class Step:
    job: Job
    inputs: list[str]
    outputs: list[str]
    # The file that says which job made the outputs. None where their path does.
    receipt: str | None = None


def _step(job: Job, outputs: Iterable[object], *upstream: Step, receipt: str | None = None) -> Step:
    """`outputs` may hold `{key}`, which becomes the job's."""
    after = digest(" ".join(step.job.digest for step in upstream)) if upstream else None
    job, inputs = job.model_copy(update={"after": after}), [path for step in upstream for path in step.outputs]
    return Step(job, inputs, [str(path).replace("{key}", job.key) for path in outputs], receipt)


def _remembered(method: Method) -> Method:
    @wraps(method)
    def remembered(self: "Steps", *names: str) -> Step:
        if (key := (method.__name__, *names)) not in self.made:
            self.made[key] = method(self, *names)
        return self.made[key]

    return cast(Method, remembered)


def _named(things: Mapping[str, T], name: str, kind: str) -> T:
    if name not in things:
        raise UserError(f"the plan has no {kind} {name!r}. {suggest(name, things)}")
    return things[name]


def _by_name(things: Iterable[Any]) -> dict[str, Any]:
    return {thing.name: thing for thing in things}


class Steps:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.made = plan, dict[tuple[str, ...], Step]()
        self.sources, self.classifiers = _by_name(plan.config.sources), _by_name(plan.config.classifiers)
        self.datasets, self.models = _by_name(plan.config.datasets), _by_name(plan.config.models)
        self.hub = {ref.folder: ref for ref in (*plan.models.values(), *plan.tokenizers.values()) if ref.repo}
        self.lists = {source: store_list(shards) for source, shards in plan.shards.items()}
        self.positions = {
            source: {shard.ref.name: position for position, shard in enumerate(shards)}
            for source, shards in plan.shards.items()
        }
        self.split_files = {
            source: {split_name(p): p for p in (shard.pieces[0] for shard in shards) if p.part and p.part[0] == 0}
            for source, shards in plan.shards.items()
        }

    def _shard(self, source: str, name: str) -> Shard:
        return self.plan.shards[source][_named(_named(self.positions, source, "source"), name, "shard")]

    def _fetched(self, model: ModelRef) -> list[Step]:
        return [self.fetch(model.folder.removeprefix(layout.FETCHED.format(folder="")))] if model.repo else []

    def _parts(self, source: str, shard: Shard) -> list[Step]:
        return [self.split(source, split_name(shard.pieces[0]))] if shard.pieces[0].part else []

    def _rows(self, selection: Selection, shard: Shard) -> list[Step]:
        scored = [self.score(selection.source, classifier, shard.ref.name) for classifier in selection.classifiers]
        return scored or self._parts(selection.source, shard)

    def _selection(self, dataset: str, source: str) -> Selection:
        return _named(_named(self.plan.selections, dataset, "dataset"), source, f"source in dataset {dataset} named")

    def _packing(self, dataset: str) -> packing.Settings:
        settings = _named(self.datasets, dataset, "dataset")
        return packing.Settings(
            dataset=dataset,
            tokenizer=self.plan.tokenizers[dataset],
            sequence_length=settings.sequence_length,
            validation=settings.validation,
            packing=settings.packing,
        )

    @_remembered
    def fetch(self, folder: str) -> Step:
        model = _named(self.hub, layout.FETCHED.format(folder=folder), "Hub model in")
        return _step(FetchJob(model=model), [model.folder])

    @_remembered
    def split(self, source: str, file: str) -> Step:
        piece = _named(_named(self.split_files, source, "source"), file, "file to split named")
        return _step(SplitJob(source=source, file=piece), [parts_folder(source, piece)])

    @_remembered
    def classifier(self, classifier: str) -> Step:
        labels = store_list(_named(self.plan.labels, classifier, "classifier with labels named"))
        settings, encoder = self.classifiers[classifier], self.plan.models[classifier]
        job = ClassifierJob(
            classifier=classifier,
            encoder=encoder,
            max_length=settings.max_length,
            labels=labels,
            text=settings.labels.text,
            score=settings.labels.score,
        )
        return _step(job, [layout.TRAINED.format(classifier=classifier, key="{key}")], *self._fetched(encoder))

    @_remembered
    def copy(self, classifier: str) -> Step:
        trained, folder = self.classifier(classifier), layout.CLASSIFIER.format(classifier=classifier)
        job = CopyJob(classifier=classifier, trained=trained.outputs[0])
        return _step(job, [folder], trained, receipt=f"{folder}/{CARD_FILE}")

    @_remembered
    def prepare(self, classifier: str) -> Step:
        model, given = _named(self.plan.models, classifier, "classifier in use named"), self.classifiers[classifier]
        settings = scoring.Settings(
            classifier=classifier,
            model=None if given.labels else model,
            trained=self.classifier(classifier).outputs[0] if given.labels else None,
            precision=given.precision,
            max_length=given.max_length,
            positive_label=given.positive_label,
        )
        upstream = [self.classifier(classifier)] if given.labels else self._fetched(model)
        output = layout.PREPARED.format(classifier=classifier, key="{key}")
        return _step(scoring.PrepareJob(settings=settings), [output], *upstream)

    def sample(self, classifier: str) -> scoring.Sample:
        users = {name: source for source in reversed(self.sources.values()) for name in source.score_with}
        source = _named(users, classifier, "source scored with")
        return scoring.Sample(shards=self.lists[source.name], text=source.text)

    @_remembered
    def score(self, source: str, classifier: str, shard: str) -> Step:
        planned, prepared = self._shard(source, shard), self.prepare(classifier)
        _named(dict.fromkeys(self.sources[source].score_with), classifier, f"classifier for source {source} named")
        job = scoring.ScoreJob(
            settings=cast(scoring.PrepareJob, prepared.job).settings,
            prepared=prepared.outputs[0],
            source=source,
            text=self.sources[source].text,
            shard=planned.ref,
        )
        output = layout.SCORED.format(source=source, classifier=classifier, shard=shard)
        step = _step(job, [output], prepared, *self._parts(source, planned), receipt=output)
        # The job loads the model too, so Snakemake must make it again if it was deleted.
        step.inputs += prepared.inputs
        return step

    @_remembered
    def top(self, dataset: str, source: str) -> Step:
        selection = self._selection(dataset, source)
        rows = {step.job.digest: step for shard in self.plan.shards[source] for step in self._rows(selection, shard)}
        job = TopJob(dataset=dataset, selection=selection, shards=self.lists[source])
        output = layout.TOP.format(dataset=dataset, source=source)
        return _step(job, [output], *rows.values(), receipt=output)

    @_remembered
    def pack(self, dataset: str, source: str, shard: str) -> Step:
        selection, planned = self._selection(dataset, source), self._shard(source, shard)
        settings = self._packing(dataset)
        position = self.positions[source][shard] if selection.top else None
        job = packing.PackJob(settings=settings, selection=selection, shard=planned.ref, position=position)
        outputs = [
            pattern.format(dataset=dataset, split=split, source=source, shard=shard)
            for split in layout.SPLITS
            for pattern in (layout.CHUNK, layout.RECORD)
        ]
        top = [self.top(dataset, source)] if selection.top else []
        upstream = [*self._rows(selection, planned), *top, *self._fetched(settings.tokenizer)]
        return _step(job, outputs, *upstream, receipt=outputs[-1])

    @_remembered
    def index(self, dataset: str) -> Step:
        settings, selections = self._packing(dataset), self.plan.selections[dataset]
        mix = [packing.Ingredient(selection=each, shards=self.lists[source]) for source, each in selections.items()]
        outputs = [layout.INDEX.format(dataset=dataset, split=split) for split in layout.SPLITS]
        outputs.append(layout.TOKENIZER.format(dataset=dataset))
        chunks = [self.pack(dataset, source, shard) for source in selections for shard in self.positions[source]]
        job, manifest = packing.IndexJob(settings=settings, mix=mix), layout.MANIFEST.format(dataset=dataset)
        return _step(job, [manifest, *outputs], *chunks, *self._fetched(settings.tokenizer), receipt=manifest)

    @_remembered
    def train(self, model: str) -> Step:
        given = _named(self.models, model, "model")
        settings = given.train.model_copy(update={"micro_batch_size": None})
        job = training.TrainJob(model=model, dataset=given.dataset, architecture=given.architecture, train=settings)
        folder = layout.CHECKPOINT.format(model=model)
        return _step(job, [folder], self.index(given.dataset), receipt=f"{folder}/{training.REPORT_FILE}")

    @_remembered
    def export(self, model: str) -> Step:
        job, folder = exporting.ExportJob(model=model), layout.MODEL.format(model=model)
        return _step(job, [folder], self.train(model), receipt=f"{folder}/{exporting.REPORT_FILE}")
