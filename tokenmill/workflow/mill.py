"""The one object that rules use, in the shapes that Snakemake wants."""

import inspect
import json
import os
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from snakemake.io import IOFile

import tokenmill
from tokenmill import gpus, layout
from tokenmill.config.load import load
from tokenmill.errors import PREFIX, UserError
from tokenmill.job import plain_errors
from tokenmill.plan.retire import move_out
from tokenmill.progress import show_on_console
from tokenmill.stored import copy_folder
from tokenmill.workflow import locks
from tokenmill.workflow.plan import make_plan
from tokenmill.workflow.receipts import is_current
from tokenmill.workflow.step import Step, named
from tokenmill.workflow.steps import Steps
from tokenmill.workflow.targets import Targets

Wildcards = Mapping[str, str]


class Mill:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        show_on_console("plan")
        with plain_errors():
            self.steps = Steps(make_plan(*load(workflow.overwrite_configfiles or [], config)))
        self.targets = Targets(self.steps)
        self._workflow = workflow
        self._started = time.time()
        if workflow.is_main_process:
            locks.release_those_of_dead_runs()
        under_conda = any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)
        # By its path, so that `.venv/bin/snakemake` works without activating the environment.
        python = "python" if under_conda else shlex.quote(sys.executable)
        # A job must run the same code that planned it, whichever copy is installed.
        library = shlex.quote(str(Path(tokenmill.__file__).parent.parent))
        scripts = shlex.quote(str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True)) / "scripts"))
        self.scripts = f"PYTHONPATH={library}${{PYTHONPATH:+:$PYTHONPATH}} {python} {scripts}"

    def _rerun_incomplete(self) -> None:
        """Nothing is lost by it: outputs appear whole or not at all. The settings exist only once the DAG is begun."""
        if self._workflow.dag_settings:
            self._workflow.dag_settings.force_incomplete = True

    def _step(self, stage: str) -> Callable[[Wildcards], Step]:
        method = getattr(self.steps, stage)
        names = list(inspect.signature(method).parameters)

        def step(wildcards: Wildcards) -> Step:
            with plain_errors():
                found = method(*(wildcards[name] for name in names))
                if "key" in wildcards.keys() and wildcards["key"] != found.job.key:  # noqa: SIM118 (not a real mapping)
                    raise UserError(
                        f"this config makes {found.outputs[0]}, and nothing with the key {wildcards['key']}."
                    )
                return found

        return step

    def inputs(self, stage: str) -> Callable[[Wildcards], list[str]]:
        """Source files are no inputs: Snakemake would go by their dates, while the param goes by their content."""
        step = self._step(stage)

        def inputs(wildcards: Wildcards) -> list[str]:
            self._rerun_incomplete()
            self._redo_if_unknown_and_stale(found := step(wildcards))
            return found.inputs

        return inputs

    def _redo_if_unknown_and_stale(self, step: Step) -> None:
        """Snakemake trusts any output that it has no record of, as after results/ was copied without .snakemake/."""
        if not step.receipt or not os.path.exists(step.outputs[0]):
            return
        if self._workflow.persistence.metadata(IOFile(step.outputs[0])) is None and not is_current(step):
            self._workflow.dag.forcefiles.add(step.outputs[0])

    def job(self, stage: str) -> Callable[[Wildcards], str]:
        step = self._step(stage)
        return lambda wildcards: step(wildcards).job.param

    def target(self, name: str) -> Callable[[Wildcards], list[str]]:
        def files(wildcards: Wildcards) -> list[str]:
            self._rerun_incomplete()
            with plain_errors():
                return getattr(self.targets, name)()

        return files

    def pack_threads(self, wildcards: Wildcards) -> int:
        """Half of a pack job is Python, so cores are better spent on other shards for as long as there are any."""
        shards = sum(len(self.steps.shards[source]) for source in self.steps.plan.selections[wildcards["dataset"]])
        return max(1, min(8, (self._workflow.resource_settings.cores or 1) // shards))

    def score_threads(self, wildcards: Wildcards) -> int:
        """On a GPU the threads tokenize, and two jobs take turns on each: one starts up while the other computes."""
        with plain_errors():
            shards = len(named(self.steps.shards, wildcards["source"], "source"))
            classifier = named(self.steps.classifiers, wildcards["classifier"], "classifier")
        cores, devices = self._workflow.resource_settings.cores or 1, 0 if classifier.needs_cpu else gpus.count()
        return min(16, max(1, cores // min(shards, 2 * devices)) if devices else max(4, cores // shards))

    def retire_job(self, wildcards: Wildcards) -> str:
        return self.targets.retire_job().param

    # Snakemake does not track a param whose function takes `output`. These must not redo anything.

    def pages(self, wildcards: Wildcards, output: object) -> str:
        with plain_errors():
            return self.steps.pages_for(wildcards["classifier"]).model_dump_json(exclude_none=True)

    def source(self, wildcards: Wildcards, output: object) -> str:
        with plain_errors():
            return self.steps.sample_of(wildcards["source"]).model_dump_json(exclude_none=True)

    def top_of_all(self, wildcards: Wildcards, output: object) -> str:
        return str(self.steps.top_of_all(wildcards["source"], wildcards["classifier"]))

    def documents(self, wildcards: Wildcards, output: object) -> str:
        with plain_errors():
            samples = self.steps.documents_for(wildcards["dataset"])
        return json.dumps({source: sample.model_dump(exclude_none=True) for source, sample in samples.items()})

    def made_from(self, wildcards: Wildcards, output: object) -> str:
        """It names Hub commits, and a new commit with the same files is no change."""
        with plain_errors():
            return self.steps.made_from(wildcards["dataset"]).model_dump_json(exclude_defaults=True)

    def commit(self, wildcards: Wildcards, output: object) -> str:
        return str(self.steps.hub_files[self._step("fetch_data")(wildcards).outputs[0]][1])

    def execution(self, wildcards: Wildcards, output: object) -> str:
        return self.steps.models[wildcards["model"]].given.train.execution.model_dump_json(exclude_defaults=True)

    def train_threads(self, wildcards: Wildcards) -> int:
        with plain_errors():
            return max(16, 2 * named(self.steps.models, wildcards["model"], "model").given.train.devices)

    def start(self) -> None:
        """Clear the scored folders before the first new shard lands beside old ones, whatever the targets are."""
        locks.hold(getattr(self._workflow.persistence, "_lockfile", {}).values())
        with plain_errors():
            move_out(self.targets.stale)
            redone = {str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output}
            for model in self.steps.models:
                # Snakemake deletes a checkpoint before it trains the next, which may then fail or be stopped.
                if str(final := layout.path(layout.CHECKPOINT, model=model)) in redone and final.exists():
                    copy_folder(final, layout.path(layout.PREVIOUS_CHECKPOINT, model=model))

    def repeat_errors(self) -> None:
        """End a failed run with its causes: Snakemake's own report buries them, and a cluster job has no console."""
        messages: dict[str, Path] = {}
        for path in sorted(layout.LOGS.rglob("*.log")):
            if path.stat().st_mtime >= self._started:
                _, found, message = f"\n{path.read_text(errors='replace')}".rpartition(f"\n{PREFIX}")
                if found:
                    messages.setdefault(message.strip(), path)
        for message, path in messages.items():
            print(f"\nWhat stopped the run (from {path}):\n{message}\n", file=sys.stderr)
