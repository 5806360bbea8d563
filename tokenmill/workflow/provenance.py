"""A plan's sources and datasets as provenance."""

from collections.abc import Iterable

from tokenmill.config.schema import Dataset
from tokenmill.keep.provenance import Pinned, Provenance, ScoredBy, SourceOrigin
from tokenmill.stored import digest
from tokenmill.workflow.plan import Plan

_SHOWN = {"subset", "files", "split", "limit", "text", "format", "messages", "tools", "system"}


def source_origin(plan: Plan, source: str, classifiers: Iterable[str]) -> SourceOrigin:
    planned, settings = plan.sources[source], {each.name: each for each in plan.config.classifiers}
    identity = planned.commit or digest(" ".join(piece.hash for piece in planned.pieces))
    shown = planned.given.model_dump(mode="json", include=_SHOWN, exclude_defaults=True)
    if transform := planned.given.transform:
        shown["transform"] = transform.rpartition(":")[2]
    scored_by = [
        ScoredBy(
            name=name,
            model=Pinned.of(plan.models[name]),
            trained_on_labels=bool(settings[name].labels),
            screen_below=screen.below if (screen := settings[name].screen) else None,
        )
        for name in classifiers
    ]
    data = Pinned(repo=planned.given.hub, identity=identity)
    return SourceOrigin(name=source, data=data, settings=shown, classifiers=scored_by)


def provenance_of(plan: Plan, dataset: Dataset) -> Provenance:
    sources = [
        source_origin(plan, entry.source, plan.selections[dataset.name][entry.source].classifiers).model_copy(
            update=entry.model_dump(include={"keep", "top", "weight"})
        )
        for entry in dataset.mix
    ]
    if not (tokenizer := plan.tokenizers.get(dataset.name)):
        return Provenance(sources=sources)
    template = plan.templates[dataset.name]
    called = template.model.repo if template.model else "chatml" if template.name.lower() == "chatml" else None
    return Provenance(sources=sources, tokenizer=Pinned.of(tokenizer), chat_template=called)
