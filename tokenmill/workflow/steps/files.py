"""Steps that bring files: from the Hub, and out of a file that cannot be read in parts."""

from collections.abc import Iterable
from typing import Any

from tokenmill import layout
from tokenmill.fetch.data import FetchDataJob
from tokenmill.fetch.models import FetchJob
from tokenmill.fetch.pieces import fetched_folder
from tokenmill.plan.models import ModelRef
from tokenmill.plan.pieces import Piece
from tokenmill.plan.shards import Shard, store_list
from tokenmill.read.sample import Sample
from tokenmill.read.split import SplitJob, parts_folder, split_name
from tokenmill.workflow.plan import Plan
from tokenmill.workflow.step import Step, make_step, named, remembered


def _by_name(things: Iterable[Any]) -> dict[str, Any]:
    return {thing.name: thing for thing in things}


class FileSteps:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.made = plan, dict[tuple[str, ...], Step]()
        self.sources, self.classifiers = _by_name(plan.config.sources), _by_name(plan.config.classifiers)
        self.datasets, self.models = _by_name(plan.config.datasets), plan.trained
        self.evaluations = _by_name(plan.config.evaluations)
        models = [*plan.models.values(), *plan.tokenizers.values(), *(t.model for t in plan.templates.values())]
        starts = [model.start for model in self.models.values() if isinstance(model.start, ModelRef)]
        self._starts = {start.folder: start for start in starts}
        exported = [each.source for each in plan.exported.values() if isinstance(each.source, ModelRef)]
        self.hub = {ref.folder: ref for ref in [*models, *starts, *exported] if ref and ref.repo}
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

    def shard(self, source: str, name: str) -> Shard:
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

    def sample_of(self, source: str) -> Sample:
        planned = named(self.plan.sources, source, "source")
        return Sample(shards=self.lists[source], reading=planned.reading, commit=planned.commit)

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
