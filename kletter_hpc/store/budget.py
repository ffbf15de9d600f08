"""Holding a folder to run.max_gpu_hours while its tasks run.

Whenever it queues work, the runner stores what has been spent so far. Each attempt on GPUs announces its own use in
the name of an empty file, so one listing tells any attempt what all have spent since then.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from kletter_hpc.store import files
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record

_LONGEST_PAUSE = 60
_SECONDS_TO_STOP = 3


class Sharing(BaseModel):
    """Where the folders are that share a limit. The paths start at the folder itself, so a project can be moved."""

    folders: list[str]
    register_folder: str
    """The place where trials and redos leave their paths, since the config may not name them all."""
    parent: str | None = None
    """The run that this folder redoes."""


class Budget(Record):
    """The limit on a folder's GPU-hours, and what had been spent at one moment."""

    limit: float
    stage_limits: dict[str, float]
    """The total at which each stage that uses GPUs stops. Translation leaves some for the stages after it."""
    spent: float
    elsewhere: float
    """The part of `spent` that the config's other folders have used."""
    time: float
    sharing: Sharing | None = None


class _Use(NamedTuple):
    """An attempt's announcement that it holds GPUs, until it ends or at the latest makes its next one."""

    attempt: str
    gpus: int
    start: float
    until: float

    @property
    def name(self) -> str:
        return f"{self.attempt}_{self.gpus}_{self.start:.1f}_{self.until:.1f}.use"


def read_budget(run: Folder) -> Budget | None:
    return Budget.read_if_whole(run.path / "jobs" / "budget")


def write_budget(run: Folder, budget: Budget) -> None:
    files.replace(run.path / "jobs" / "budget", budget.encode())
    for use in _uses(run):
        if use.until < budget.time - _LONGEST_PAUSE:
            (_folder(run) / use.name).unlink(missing_ok=True)


def remove_budget(run: Folder) -> None:
    (run.path / "jobs" / "budget").unlink(missing_ok=True)


def why_stopped(run: Folder, stage: str, finished_shards: int = 0) -> str | None:
    """Return a message if the limit keeps this stage from going on, and otherwise None."""
    if not (budget := read_budget(run)):
        return None
    limit = budget.stage_limits.get(stage)
    if not _mark(run, stage, budget).exists() and (limit is None or budget.spent < limit):
        return None
    reserve = (
        f", but for {budget.limit - limit:,.3g} kept for the later stages" if limit and limit < budget.limit else ""
    )
    release = f" With --shards {finished_shards}, the shards that are finished are scored and released."
    return (
        f"the limit run.max_gpu_hours = {budget.limit:,.10g} is used up{reserve}, so {stage} has stopped. Its work is "
        f"saved. To go on, raise the limit and repeat the command.{release if finished_shards else ''}"
    )


class Meter:
    """One attempt's watch on the limit."""

    def __init__(self, run: Folder, stage: str, attempt: str) -> None:
        self._run, self._stage, self._attempt = run, stage, attempt
        self._use: _Use | None = None
        self._next_look = 0.0
        self.is_exhausted = self.was_first = False
        """Whether the attempt must stop, and whether it was the first of its stage to find that."""

    def update(self, gpus: int, start: float, gap: float) -> None:
        """Announce the attempt's use and add up that of all, if it is time to. This is called every `gap` seconds."""
        if (now := time.time()) < self._next_look:
            return
        self._next_look = now + _LONGEST_PAUSE
        if not (budget := read_budget(self._run) or self._budget_of_the_config()):
            return
        uses = {use.attempt: use for use in _uses(self._run)} | {
            self._attempt: _Use(self._attempt, gpus, start, now + 1)
        }
        since = sum(use.gpus * max(0, min(use.until, now) - max(use.start, budget.time)) for use in uses.values())
        left = 3600 * (budget.stage_limits.get(self._stage, budget.limit) - budget.spent) - since
        # The other attempts learn of a stop at their next heartbeat, and all need a moment to save.
        seconds_left = left / sum(use.gpus for use in uses.values() if use.until > now) - gap - _SECONDS_TO_STOP
        # More tasks may start at any time. Each of them looks at once, and sees the higher rate.
        self._next_look = now + min(max(seconds_left / 4, 0), _LONGEST_PAUSE)
        self._announce(_Use(self._attempt, gpus, start, self._next_look + 2 * gap + _SECONDS_TO_STOP))
        if seconds_left <= 0 or _mark(self._run, self._stage, budget).exists():
            self.was_first = files.create(_mark(self._run, self._stage, budget), b"")
            self.is_exhausted = True
            files.replace(self._run.stage_file(self._stage, "halted"), b"run.max_gpu_hours")

    def close(self) -> None:
        if self._use:
            self._announce(self._use._replace(until=time.time()))

    def _budget_of_the_config(self) -> Budget | None:
        """Return a limit to go by if the stored one has been purged, until the runner stores it again."""
        limit = self._run.config.run.max_gpu_hours
        return Budget(limit=limit, stage_limits={}, spent=0, elsewhere=0, time=0) if limit else None

    def _announce(self, use: _Use) -> None:
        _folder(self._run).mkdir(parents=True, exist_ok=True)
        (_folder(self._run) / use.name).touch()
        if self._use and self._use.name != use.name:
            with contextlib.suppress(FileNotFoundError):
                (_folder(self._run) / self._use.name).unlink()
        self._use = use


def _uses(run: Folder) -> Iterator[_Use]:
    for attempt, gpus, start, until in (name.split("_") for name in files.names(_folder(run), ".use")):
        yield _Use(attempt, int(gpus), float(start), float(until))


def _mark(run: Folder, stage: str, budget: Budget) -> Path:
    """Return the path of the file which says that this stage has stopped at this limit."""
    return _folder(run) / f"{stage}-stopped-at-{budget.stage_limits.get(stage, budget.limit)}"


def _folder(run: Folder) -> Path:
    return run.path / "jobs" / "spending"
