"""Every job of a plan, with the files that it reads. A method's arguments are its rule's wildcards."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from tokenmill import layout
from tokenmill.classifier.job import CARD_FILE, ClassifierJob, CopyJob
from tokenmill.config.schema import Running, Screen
from tokenmill.convert.job import ConvertJob
from tokenmill.encode.job import EncodingJob
from tokenmill.export import job as exporting
from tokenmill.fetch.data import FetchDataJob
from tokenmill.fetch.models import FetchJob
from tokenmill.fetch.pieces import fetched_folder
from tokenmill.keep.job import CountJob, Ingredient, KeepJob, Selection, TopJob
from tokenmill.pack import job as packing
from tokenmill.plan.models import ModelRef
from tokenmill.plan.pieces import Piece
from tokenmill.plan.shards import Shard, store_list
from tokenmill.read.sample import Sample
from tokenmill.read.split import SplitJob, parts_folder, split_name
from tokenmill.score import job as scoring
from tokenmill.score.screen.job import AuditJob, ScreenJob, ScreenSampleJob
from tokenmill.train import job as training
from tokenmill.workflow.plan import Plan
from tokenmill.workflow.step import Step, make_step, named, remembered


def _by_name(things: Iterable[Any]) -> dict[str, Any]:
    return {thing.name: thing for thing in things}


class Steps:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.made = plan, dict[tuple[str, ...], Step]()
        self.sources, self.classifiers = _by_name(plan.config.sources), _by_name(plan.config.classifiers)
        self.datasets, self.models = _by_name(plan.config.datasets), plan.trained
        models = [*plan.models.values(), *plan.tokenizers.values(), *(t.model for t in plan.templates.values())]
        starts = [model.start for model in self.models.values() if isinstance(model.start, ModelRef)]
        self._starts = {start.folder: start for start in starts}
        self.hub = {ref.folder: ref for ref in [*models, *starts] if ref and ref.repo}
        self.shards = {name: source.shards for name, source in plan.sources.items()}
        self.lists = {source: store_list(shards) for source, shards in self.shards.items()}
        self.positions = {
            source: {shard.ref.name: position for position, shard in enumerate(shards)}
            for source, shards in self.shards.items()
        }
        self.split_files = {
            name: {split_name(piece): piece for piece in source.pieces if piece.part and piece.part[0] == 0}
            for name, source in plan.sources.items()
        }
        # By folder: each Hub file, and a commit that has it.
        self.hub_files = {
            fetched_folder(piece.hub): (piece.hub, source.commit)
            for source in plan.sources.values()
            for piece in source.pieces
            if piece.hub
        }

    def _shard(self, source: str, name: str) -> Shard:
        return self.shards[source][named(named(self.positions, source, "source"), name, "shard")]

    def _fetched(self, model: ModelRef) -> list[Step]:
        return [self.fetch(model.folder.removeprefix(layout.FETCHED.format(folder="")))] if model.repo else []

    def _fetched_data(self, pieces: Iterable[Piece]) -> list[Step]:
        return [self.fetch_data(*piece.path.split("/")[-3:-1]) for piece in pieces if piece.hub]

    def _files(self, source: str, shard: Shard) -> list[Step]:
        """What makes the files from which a shard is read."""
        if shard.pieces[0].part:
            return [self.split(source, split_name(shard.pieces[0]))]
        return self._fetched_data(shard.pieces)

    def _rows(self, selection: Selection, shard: Shard) -> list[Step]:
        scored = [self.score(selection.source, classifier, shard.ref.name) for classifier in selection.classifiers]
        return scored + self._files(selection.source, shard)

    def _selected(self, dataset: str, source: str, shard: str) -> tuple[dict[str, Any], list[Step]]:
        """What a keep job and a pack job have in common: fields, and the steps before them."""
        selection, planned = self._selection(dataset, source), self._shard(source, shard)
        position = self.positions[source][shard] if selection.top else None
        top = [self.top(dataset, source)] if selection.top else []
        fields = {"selection": selection, "shard": planned.ref, "position": position}
        return fields, self._rows(selection, planned) + top

    def _mix(self, dataset: str, weighted: bool) -> list[Ingredient]:
        return [
            Ingredient(
                selection=self._selection(dataset, entry.source),
                shards=self.lists[entry.source],
                weight=entry.weight if weighted else None,
            )
            for entry in named(self.datasets, dataset, "dataset").mix
        ]

    def _each_shard(self, dataset: str, step: Callable[[str, str, str], Step]) -> list[Step]:
        return [
            step(dataset, source, shard) for source in self.plan.selections[dataset] for shard in self.positions[source]
        ]

    def sample_of(self, source: str) -> Sample:
        planned = named(self.plan.sources, source, "source")
        return Sample(shards=self.lists[source], reading=planned.reading, commit=planned.commit)

    def _selection(self, dataset: str, source: str) -> Selection:
        return named(named(self.plan.selections, dataset, "dataset"), source, f"source in dataset {dataset} named")

    def _packing(self, dataset: str) -> packing.Settings:
        prepared, settings = self.encoding(dataset), self.datasets[dataset]
        return packing.Settings(
            dataset=dataset,
            encoding=prepared.outputs[0],
            loss_on=settings.loss_on,
            tokenizer=self.plan.tokenizers[dataset],
            sequence_length=settings.sequence_length,
            validation=settings.validation,
            packing=settings.packing,
        )

    @remembered
    def fetch(self, folder: str) -> Step:
        model = named(self.hub, layout.FETCHED.format(folder=folder), "Hub model in")
        return make_step(FetchJob(model=model), [model.folder])

    @remembered
    def fetch_data(self, folder: str, file: str) -> Step:
        path = layout.FETCHED_DATA.format(folder=folder, file=file)
        return make_step(FetchDataJob(file=named(self.hub_files, path, "Hub file in")[0]), [path])

    @remembered
    def split(self, source: str, file: str) -> Step:
        piece = named(named(self.split_files, source, "source"), file, "file to split named")
        return make_step(
            SplitJob(source=source, file=piece), [parts_folder(source, piece)], *self._fetched_data([piece])
        )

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
        planned, (fields, prepared, model) = self._shard(source, shard), self._scoring(source, classifier)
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

    @remembered
    def top(self, dataset: str, source: str) -> Step:
        selection = self._selection(dataset, source)
        rows = {step.job.digest: step for shard in self.shards[source] for step in self._rows(selection, shard)}
        job = TopJob(dataset=dataset, selection=selection, shards=self.lists[source])
        output = layout.TOP.format(dataset=dataset, source=source)
        return make_step(job, [output], *rows.values(), receipt=output)

    @remembered
    def keep(self, dataset: str, source: str, shard: str) -> Step:
        fields, upstream = self._selected(dataset, source, shard)
        output = layout.KEPT.format(dataset=dataset, source=source, shard=shard)
        return make_step(KeepJob(dataset=dataset, **fields), [output], *upstream, receipt=output)

    @remembered
    def count(self, dataset: str) -> Step:
        job = CountJob(dataset=dataset, mix=self._mix(dataset, weighted=False))
        output = layout.KEPT_ACCOUNTS.format(dataset=dataset)
        return make_step(job, [output], *self._each_shard(dataset, self.keep), receipt=output)

    @remembered
    def encoding(self, dataset: str) -> Step:
        tokenizer = named(self.plan.tokenizers, dataset, "dataset with a tokenizer named")
        template = self.plan.templates[dataset]
        readings = {source: selection.reading for source, selection in self.plan.selections[dataset].items()}
        is_chat = self.datasets[dataset].asks_for_chat or any(each.messages or each.turns for each in readings.values())
        undecided = {
            source: Sample(shards=store_list(self.shards[source][:1]), reading=each)
            for source, each in readings.items()
            if each.transform and not is_chat
        }
        job = EncodingJob(
            dataset=dataset,
            tokenizer=tokenizer,
            template=template if is_chat or undecided else None,
            undecided=undecided or None,
        )
        upstream = self._fetched(tokenizer)
        upstream += self._fetched(template.model) if template.model and template.model != tokenizer else []
        return make_step(job, [layout.ENCODING.format(dataset=dataset, key="{key}")], *upstream)

    def documents_for(self, dataset: str) -> dict[str, Sample]:
        return {source: self.sample_of(source) for source in named(self.plan.selections, dataset, "dataset")}

    @remembered
    def pack(self, dataset: str, source: str, shard: str) -> Step:
        (fields, upstream), settings = self._selected(dataset, source, shard), self._packing(dataset)
        outputs = [
            pattern.format(dataset=dataset, split=split, source=source, shard=shard)
            for split in layout.SPLITS
            for pattern in (layout.CHUNK, layout.RECORD)
        ]
        upstream += [self.encoding(dataset), *self._fetched(settings.tokenizer)]
        return make_step(packing.PackJob(settings=settings, **fields), outputs, *upstream, receipt=outputs[-1])

    @remembered
    def index(self, dataset: str) -> Step:
        settings, manifest = self._packing(dataset), layout.MANIFEST.format(dataset=dataset)
        outputs = [layout.INDEX.format(dataset=dataset, split=split) for split in layout.SPLITS]
        outputs.append(layout.TOKENIZER.format(dataset=dataset))
        upstream = [*self._each_shard(dataset, self.pack), self.encoding(dataset), *self._fetched(settings.tokenizer)]
        job = packing.IndexJob(settings=settings, mix=self._mix(dataset, weighted=True))
        return make_step(job, [manifest, *outputs], *upstream, receipt=manifest)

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
