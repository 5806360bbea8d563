"""Planning the `models` of a config: one for each seed, each with the point that it starts from."""

from dataclasses import dataclass
from pathlib import Path

from tokenmill import layout
from tokenmill.config import architecture
from tokenmill.config.schema import Config
from tokenmill.config.training import Model, Recipe
from tokenmill.convert import fit
from tokenmill.convert.family import transformers_config
from tokenmill.errors import Problems, UserError, suggest
from tokenmill.plan.files import normal
from tokenmill.plan.hashing import ScanCache
from tokenmill.plan.models import ModelRef, pin


@dataclass
class PlannedModel:
    given: Model
    recipe: Recipe
    # With `init_from`: an earlier model's name, or someone else's checkpoint.
    start: str | ModelRef | None
    # In tokens. None where only the job can tell.
    context: int | None


class ModelPlanner:
    def __init__(self, config: Config, tokenizers: dict[str, ModelRef], cache: ScanCache) -> None:
        self._config, self._tokenizers, self._cache = config, tokenizers, cache
        self._lengths = {dataset.name: dataset.sequence_length for dataset in config.datasets}
        self._planned: dict[str, PlannedModel] = {}

    def plan(self, problems: Problems) -> dict[str, PlannedModel]:
        taken: set[str] = set()
        for model in self._config.models:
            names = {model.name.lower(), *map(str.lower, model.recipes)}
            if twice := names & taken:
                problems.add("models", f"with their seeds, more than one is named {min(twice)!r}. Rename one.")
            taken |= names
            with problems.at(f"models[{model.name}].{'init_from' if model.init_from else 'architecture'}"):
                for name, recipe in model.recipes.items():
                    start, context = self._start(model, recipe.seed)
                    self._planned[name] = PlannedModel(model, recipe, start, context)
                    fit.require_context(context, self._lengths[model.dataset], model.dataset)
        return self._planned

    def _start(self, model: Model, seed: int) -> tuple[str | ModelRef | None, int | None]:
        if not model.init_from:
            built = architecture.build(model.architecture or {})
            transformers_config(built)
            return None, built.block_size
        if name := self._earlier(model, seed):
            # It is absent if it has a mistake of its own.
            if earlier := self._planned.get(name):
                self._require_tokenizer(self._tokenizers.get(earlier.given.dataset), name, model.dataset)
            return name, earlier.context if earlier else None
        source = self._pin(model.init_from)
        if not (folder := Path(source.folder)).exists():
            return source, None
        fit.require_trainable(folder)
        self._require_tokenizer(source, str(source), model.dataset)
        return source, fit.stated_context(folder)

    def _earlier(self, model: Model, seed: int) -> str | None:
        for at, other in enumerate(self._config.models):
            if model.init_from not in (other.name, *other.recipes):
                continue
            if at >= self._config.models.index(model):
                raise UserError(f"{model.init_from!r} must come before {model.name!r} in the list of models.")
            if model.init_from in other.recipes:
                return model.init_from
            if isinstance(model.train.seed, list) and (name := f"{other.name}-seed{seed}") in other.recipes:
                return name
            raise UserError(
                f"{other.name!r} stands for {', '.join(other.recipes)}. Name one, or give this model a list of those "
                "seeds: each then goes on from its own."
            )
        return None

    def _pin(self, name: str) -> ModelRef:
        names = [each for model in self._config.models for each in model.recipes]
        for model in names:
            remade = (layout.CHECKPOINT, layout.PREVIOUS_CHECKPOINT, layout.MODEL)
            if Path(normal(name)).resolve() in (layout.path(pattern, model=model).resolve() for pattern in remade):
                raise UserError(f"this config itself makes {name}. Write `init_from: {model}`, or name a copy.")
        try:
            return pin(name, "checkpoint", self._cache)
        except UserError as error:
            if "/" in name or Path(name).exists():
                raise
            raise UserError(f"{error} Nor is it a model of this config. {suggest(name, names)}") from None

    def _require_tokenizer(self, own: ModelRef | None, name: str, dataset: str) -> None:
        """Files that have yet to be fetched are left to the train job."""
        other = self._tokenizers.get(dataset)
        if (
            own
            and other
            and own.identity != other.identity
            and all(Path(each.folder).exists() for each in (own, other))
        ):
            fit.require_same_tokenizer(Path(own.folder), Path(other.folder), name, dataset)
