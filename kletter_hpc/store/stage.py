"""What a stage is."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TypeVar

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.store.folder import RunFolder

T = TypeVar("T")
Worker = Callable[[Attempt], None]
"""Does one task and commits it."""


@dataclass(frozen=True)
class Stage:
    name: str
    tasks: Callable[[RunFolder], list[str]]
    """The names of its tasks; known once the stages before it are complete."""
    worker: Callable[[RunFolder], AbstractContextManager[Worker]]
    """Holds what consecutive tasks of one process share, such as an engine."""
    uses_gpus: bool = False
    table: str | None = None
    """The table of the config without which a run lacks this stage."""
    check: Callable[[RunFolder, bool], list[str]] = lambda _run, _thorough: []
    """Raises what would stop its tasks in this environment, and returns warnings."""
    keeps_outdated: bool = False
    """Its results are dear, so they are never withdrawn unasked: earlier settings may come back."""
    starts_engine: bool = False
    reads_usage: bool = False
    """It needs usage.json brought up to date, which takes SLURM's accounting."""
    writes: str | None = None
    """A file that is not committed, since users may edit it. If it is missing, the stage runs again."""
    assist: Callable[[RunFolder, str, Place, int], None] | None = None
    """What a task's further nodes do, given their rank."""


def lazy(function: str) -> Callable[[RunFolder], AbstractContextManager[Worker]]:
    """A worker, as in `release.tally:tally_shard`, that is imported when a task needs it."""
    return lambda _: nullcontext(resolve_name(f"kletter_hpc.{function}"))


def planned(plan: Mapping[str, T], attempt: Attempt) -> T:
    if attempt.task not in plan:
        raise PermanentError("its settings or its shards have changed since it was queued; run or submit again")
    return plan[attempt.task]
