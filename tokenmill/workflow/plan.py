"""Planning: a config, its files and its models, settled before any job starts."""

from dataclasses import dataclass, field

from tokenmill.config import architecture
from tokenmill.config.schema import Classifier, Config, Dataset, Source
from tokenmill.errors import Problems, UserError
from tokenmill.export.family import transformers_config
from tokenmill.keep.job import Selection
from tokenmill.plan.hashing import ScanCache
from tokenmill.plan.models import ModelRef, pin
from tokenmill.plan.pieces import Piece
from tokenmill.plan.shards import Shard, plan_shards
from tokenmill.read.peek import require_columns
from tokenmill.workflow.selection import check_selection, selection_of

# Labelled files are read by one job, so they are never cut.
_NEVER_CUT = 2**62


@dataclass
class Plan:
    config: Config
    # By source.
    shards: dict[str, list[Shard]] = field(default_factory=dict)
    # By classifier, for those that are trained or used.
    labels: dict[str, list[Shard]] = field(default_factory=dict)
    models: dict[str, ModelRef] = field(default_factory=dict)
    # By dataset.
    tokenizers: dict[str, ModelRef] = field(default_factory=dict)
    selections: dict[str, dict[str, Selection]] = field(default_factory=dict)


def make_plan(config: Config, origin: str) -> Plan:
    """Report at once every mistake that needs the files to be seen."""
    plan, problems = Plan(config), Problems()
    used = {name for source in config.sources for name in source.score_with}
    with ScanCache() as cache:
        _check_models(config, problems)
        classifiers = [each for each in config.classifiers if each.labels or each.name in used]
        for classifier in classifiers:
            with problems.at(f"classifiers[{classifier.name}].model"):
                plan.models[classifier.name] = pin(classifier.model, "model", cache)
        for dataset in config.datasets:
            with problems.at(f"datasets[{dataset.name}].tokenizer"):
                plan.tokenizers[dataset.name] = pin(dataset.tokenizer, "tokenizer", cache)
        for classifier in classifiers:
            _plan_labels(plan, classifier, cache, problems)
        for source in config.sources:
            _plan_source(plan, source, cache, problems)
    for dataset in config.datasets:
        _plan_dataset(plan, dataset, problems)
    problems.report(origin)
    return plan


def _pieces(shards: list[Shard]) -> list[Piece]:
    return [piece for shard in shards for piece in shard.pieces]


def _plan_labels(plan: Plan, classifier: Classifier, cache: ScanCache, problems: Problems) -> None:
    if labels := classifier.labels:
        with problems.at(f"classifiers[{classifier.name}].labels"):
            plan.labels[classifier.name] = plan_shards(labels.path, _NEVER_CUT, cache)
            require_columns(_pieces(plan.labels[classifier.name]), {labels.text, labels.score})


def _plan_source(plan: Plan, source: Source, cache: ScanCache, problems: Problems) -> None:
    with problems.at(f"sources[{source.name}]"):
        shards = plan_shards(source.path, source.shard_size, cache)
        require_columns(_pieces(shards), {source.text})
        plan.shards[source.name] = shards


def _plan_dataset(plan: Plan, dataset: Dataset, problems: Problems) -> None:
    sources = {source.name: source for source in plan.config.sources}
    plan.selections[dataset.name] = {}
    for entry in dataset.mix:
        selection = plan.selections[dataset.name][entry.source] = selection_of(sources[entry.source], entry)
        if entry.source in plan.shards:
            with problems.at(f"datasets[{dataset.name}].mix[{entry.source}]"):
                check_selection(selection, sources[entry.source], _pieces(plan.shards[entry.source]))


def _check_models(config: Config, problems: Problems) -> None:
    lengths = {dataset.name: dataset.sequence_length for dataset in config.datasets}
    for model in config.models:
        with problems.at(f"models[{model.name}].architecture"):
            built = architecture.build(model.architecture)
            transformers_config(built)
            if built.block_size < lengths[model.dataset]:
                raise UserError(
                    f"its block_size is {built.block_size}, but dataset {model.dataset!r} has a sequence_length of "
                    f"{lengths[model.dataset]}. Raise the one or lower the other."
                )
