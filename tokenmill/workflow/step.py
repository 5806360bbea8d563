"""A step: a job, the files that it reads and the files that it makes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, TypeVar, cast

from tokenmill.errors import UserError, suggest
from tokenmill.job import Job
from tokenmill.stored import digest

T = TypeVar("T")
Method = TypeVar("Method", bound=Callable[..., "Step"])


@dataclass
class Step:
    job: Job
    inputs: list[str]
    outputs: list[str]
    # The file that says which job made the outputs. None where their path does.
    receipt: str | None = None
    upstream: tuple["Step", ...] = field(default=(), repr=False, compare=False)


def make_step(job: Job, outputs: Iterable[object], *upstream: Step, receipt: str | None = None) -> Step:
    """`outputs` may hold `{key}`, which becomes the job's."""
    after = digest(" ".join(step.job.digest for step in upstream)) if upstream else None
    job, inputs = job.model_copy(update={"after": after}), [path for step in upstream for path in step.outputs]
    return Step(job, inputs, [str(path).replace("{key}", job.key) for path in outputs], receipt, upstream)


def with_all_before(steps: Iterable[Step]) -> list[Step]:
    """Return each step once, after those that it follows."""
    found: dict[str, Step] = {}

    def visit(step: Step) -> None:
        if step.job.digest not in found:
            for earlier in step.upstream:
                visit(earlier)
            found[step.job.digest] = step

    for step in steps:
        visit(step)
    return list(found.values())


def remembered(method: Method) -> Method:
    """Keep a method's steps in its object's `made`, where each comes after those that it follows."""

    @wraps(method)
    def remembering(self: Any, *names: str) -> Step:
        if (key := (method.__name__, *names)) not in self.made:
            self.made[key] = method(self, *names)
        return cast(Step, self.made[key])

    return cast(Method, remembering)


def named(things: Mapping[str, T], name: str, kind: str) -> T:
    if name not in things:
        raise UserError(f"the plan has no {kind} {name!r}. {suggest(name, things)}")
    return things[name]
