"""Tickets, which record what was submitted.

They are numbered and also serve as a lock: only the process that creates the next ticket may submit.
"""

import getpass
import os
import socket
import time
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from kletter_hpc.runner.goal import Goal
from kletter_hpc.store import files
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record

# A submitter on another host that has been silent for this long is taken for dead.
_SILENCE_SECONDS = 180
_ARCHIVE_EVERY = 16


class Batch(BaseModel):
    """One call of sbatch: an array, or a follow-up job. Its name is stored before the call, its id after."""

    name: str
    id: str | None = None
    tasks: list[str] = Field(default=[])
    gpus: int = 0

    def jobs(self) -> dict[str, str]:
        """Return each task's job id."""
        if self.id is None:
            return {}
        return {task: f"{self.id}_{i}" if len(self.tasks) > 1 else self.id for i, task in enumerate(self.tasks)}


class Ticket(Record):
    """The record of one submission or cancellation: who made it, with which goal, and which jobs it queued."""

    number: int = 0
    kind: Literal["submit", "followup", "cancel", "verify"]
    folder: Path | None = None
    """The folder that its jobs work in. A copy of the folder has the same tickets, but not the same jobs."""
    user: str = Field(default_factory=getpass.getuser)
    host: str = Field(default_factory=socket.gethostname)
    pid: int = Field(default_factory=os.getpid)
    updated: float = Field(default_factory=time.time)
    closed: bool = False
    until: str | None = None
    shards: int | None = None
    stage: str = ""
    restoring: bool = False
    arrays: list[Batch] = Field(default=[])
    followup: Batch | None = None
    forgiven: list[str] = Field(default=[])
    """Cancelled or failed jobs that no longer count against their tasks, since the user submitted again."""

    @property
    def batches(self) -> list[Batch]:
        return [*self.arrays, *filter(None, [self.followup])]

    @property
    def in_progress(self) -> bool:
        """Return whether the process that claimed this ticket is still submitting."""
        if self.closed or time.time() - self.updated > _SILENCE_SECONDS:
            return False
        return self.host != socket.gethostname() or Path(f"/proc/{self.pid}").exists()

    def is_for(self, run: Folder) -> bool:
        """Return whether its jobs are this folder's. They still are after the folder has been moved."""
        folder = self.folder or run.path
        return folder == run.path or not (folder / "jobs").exists() or folder.samefile(run.path)

    def claim(self, run: Folder, earlier: list[Ticket]) -> bool:
        """Take the next number, and return False if another process has taken it first."""
        self.number, self.folder = earlier[-1].number + 1 if earlier else 0, run.path
        if not files.create(self._path(run), self.encode()):
            return False
        if self.number % _ARCHIVE_EVERY == _ARCHIVE_EVERY - 1:
            archive = _Archive(tickets=[ticket for ticket in earlier if not ticket.in_progress])
            files.replace(run.path / "jobs" / "archive", archive.encode())
        return True

    def save(self, run: Folder) -> None:
        self.updated = time.time()
        files.replace(self._path(run), self.encode())

    def _path(self, run: Folder) -> Path:
        return run.path / "jobs" / f"{self.number:06d}.json"


class _Archive(Record):
    """A copy of the closed tickets in one file, so that a long run's tasks need not open them all."""

    tickets: list[Ticket]


def read_tickets(run: Folder) -> list[Ticket]:
    archive = _Archive.read_if_whole(run.path / "jobs" / "archive")
    tickets = {ticket.number: ticket for ticket in archive.tickets} if archive else {}
    for name in files.names(run.path / "jobs", ".json"):
        if int(name) not in tickets:
            tickets[int(name)] = Ticket.read(run.path / "jobs" / f"{name}.json")
    return [tickets[number] for number in sorted(tickets)]


def last_goal(tickets: list[Ticket]) -> Goal:
    """Return the goal of the latest submission."""
    last = next((ticket for ticket in reversed(tickets) if ticket.kind in ("submit", "followup")), None)
    return Goal(last.until, last.shards) if last else Goal()


def is_cancelled(tickets: list[Ticket]) -> bool:
    """Return whether the user has cancelled the run and not submitted it since."""
    return next((ticket.kind for ticket in reversed(tickets) if ticket.kind in ("submit", "cancel")), None) == "cancel"
