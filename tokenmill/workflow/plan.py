"""Planning: a config, its files and its models, settled before any job starts."""

from dataclasses import dataclass, field

from tokenmill.config import architecture, expression
from tokenmill.config.schema import Classifier, Config, Dataset, MixEntry, Source
from tokenmill.errors import Problems, UserError
from tokenmill.export.family import transformers_config
from tokenmill.keep.job import Selection
from tokenmill.keep.select import columns_used
from tokenmill.plan.hashing import ScanCache
from tokenmill.plan.models import ModelRef, pin
from tokenmill.plan.pieces import Piece
from tokenmill.plan.shards import Shard, plan_shards
from tokenmill.read.peek import require_columns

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
        selection = plan.selections[dataset.name][entry.source] = _selection(sources[entry.source], entry)
        if entry.source in plan.shards:
            with problems.at(f"datasets[{dataset.name}].mix[{entry.source}]"):
                _check_columns(selection, sources[entry.source], plan.shards[entry.source])


def _is_from_scoring(name: str) -> bool:
    while name.startswith("source_"):
        name = name.removeprefix("source_")
    return expression.is_score_column(name)


def _selection(source: Source, entry: MixEntry) -> Selection:
    """Depend on a classifier only where its columns are used, so that changing another one redoes nothing here."""
    selection = Selection(source=source.name, text=source.text, classifiers=[], keep=entry.keep, top=entry.top)
    columns = columns_used(selection)
    classifiers = sorted({column.classifier for column in columns if column.classifier})
    if source.score_with and any(not column.classifier and _is_from_scoring(column.name) for column in columns):
        classifiers.insert(0, entry.classifier or source.score_with[0])
    return selection.model_copy(update={"classifiers": list(dict.fromkeys(classifiers))})


def _check_columns(selection: Selection, source: Source, shards: list[Shard]) -> None:
    wanted = {column.name for column in columns_used(selection) if not column.classifier}
    if source.score_with:
        # Which labels a model has is known only once it is fetched; the index job checks those.
        wanted = {name for name in wanted if not _is_from_scoring(name)}
    try:
        require_columns(_pieces(shards), wanted, added=("score", "int_score") if source.score_with else ())
    except UserError as error:
        unscored = not source.score_with and wanted & {"score", "int_score"}
        raise UserError(f"{error} The source has no `score_with`." if unscored else str(error)) from None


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
