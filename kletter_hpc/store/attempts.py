"""Attempts and their heartbeats.

An attempt is one execution of one task. A task that fails or is interrupted gets a new attempt. Each attempt keeps
rewriting a heartbeat file, which tells other processes that it is alive and how far it has come.
"""

import contextlib
import secrets
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from kletter_hpc.common.errors import Interrupted
from kletter_hpc.common.parallel import repeating
from kletter_hpc.store import files
from kletter_hpc.store.budget import Meter, why_stopped
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record

_TIMELINE = 16


class Place(BaseModel):
    """The nodes, GPUs and SLURM job on which an attempt runs."""

    node: str = Field(default_factory=socket.gethostname)
    gpus: int = 0
    """The number of GPUs on all of the attempt's nodes together."""
    first_gpu: int | None = None
    nodes: int = 1
    started: float = Field(default_factory=time.time)
    job: str | None = None
    restart: int = 0
    log: str | None = None


class Heartbeat(Record):
    """The state and progress of one attempt, as stored in its heartbeat file."""

    stage: str
    task: str
    attempt: str
    place: Place
    updated: float = 0
    ready: float | None = None
    """The time at which the engine was up."""
    outcome: Literal["running", "done", "superseded", "interrupted", "failed"] = "running"
    error: str | None = None
    permanent: bool = False
    """Whether another attempt would fail in the same way."""
    progressed: bool = False
    """Whether this attempt saved any progress, which earns a failing task further attempts."""
    signals: list[str] = Field(default=[])
    splitter: str | None = None
    """The library that splits text into sentences on the attempt's node."""
    # These fields count the whole task, earlier attempts included. Units are bytes, tokens or documents.
    units: int = 0
    units_done: int = 0
    translated: int = 0
    rejected: dict[str, int] = Field(default={})
    rejected_units: int = 0
    # These fields count this attempt alone.
    new_units: int = 0
    """The units that this attempt has saved to disk, so that a later attempt need not repeat them."""
    useful_tokens: int = 0
    timeline: list[tuple[float, int]] = Field(default=[])
    """Pairs of a time and the useful tokens produced by then. Their spacing grows as the attempt goes on."""
    unsaved_seconds: float = 0
    """The engine time spent on the requests in flight, which would be lost if the attempt were killed now."""
    earlier: list[Heartbeat] = Field(default=[])
    """The task's ended attempts. The one that finishes copies them here, so that readers open one file per task."""

    @property
    def alive(self) -> bool:
        return self.outcome == "running" and time.time() - self.updated < 10 + 3 * self.gap

    @property
    def gap(self) -> float:
        """Return the seconds until the next beat. The gap grows, but still gives a killed attempt's length to 1%."""
        return min(max(1, (self.updated - self.place.started) / 100), 15)


def new_attempt_id() -> str:
    """Return a unique id. Ids sort by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(3)}"


class Attempt:
    """One execution of one task, with a working folder and a heartbeat of its own."""

    def __init__(
        self,
        run: Folder,
        stage: str,
        task: str,
        place: Place,
        stop: threading.Event,
        restoring: bool = False,
    ) -> None:
        self.run, self.stage, self.task, self.id = run, stage, task, new_attempt_id()
        self.folder = run.work(stage) / task / self.id
        self.beat = Heartbeat(stage=stage, task=task, attempt=self.id, place=place)
        self.restoring = restoring
        """Whether this attempt only rebuilds lost files, in which case it has no GPUs."""
        self._stop = stop
        self._overtaken = self._halted = False
        self.meter = Meter(run, stage, self.id)

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def stage_halted(self) -> bool:
        """Return whether the stage's results so far have stopped the run."""
        return not self.restoring and self.run.stage_file(self.stage, "halted").exists()

    @property
    def task_committed(self) -> bool:
        return self.run.manifest(self.stage, self.task).exists()

    def check_stop(self) -> None:
        """Raise Interrupted if a stop was requested, another attempt has committed, or the stage has halted."""
        if self.meter.is_exhausted:
            raise Interrupted(why_stopped(self.run, self.stage) or "the task stopped at run.max_gpu_hours")
        if self.stopping or self._overtaken or self._halted:
            raise Interrupted("the task was stopped. Its finished work is saved, and the same command resumes it")

    def discard_drafts(self) -> None:
        """Delete half-written output to free its space. Journals and subfolders are kept for the next attempt."""
        for name in () if self.task_committed else files.names(self.folder):
            if not name.endswith("journal"):
                with contextlib.suppress(OSError):
                    (self.folder / name).unlink()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        """Keep writing the heartbeat while the block runs, and write it a last time when the block ends."""
        self.write_beat()  # This fails early in a folder that cannot be written.
        try:
            self._read_meter()
            with repeating(lambda: self.beat.gap, self._beat_once):
                yield
        finally:
            with contextlib.suppress(OSError):  # It must not hide the error that ended the attempt.
                if self.beat.outcome == "done":
                    others = read_heartbeats(self.run, self.stage, {self.task})
                    self.beat.earlier = [beat for beat in others if beat.attempt < self.id and not beat.alive]
                self.write_beat(durable=True)
                self.meter.close()

    def _beat_once(self) -> None:
        with contextlib.suppress(OSError):  # The task's other writes report a broken disk.
            self.write_beat()
            self._overtaken, self._halted = self.task_committed, self.stage_halted
            self._read_meter()

    def _read_meter(self) -> None:
        place = self.beat.place
        if place.gpus and not self.stopping:
            self.meter.update(place.gpus, place.started, self.beat.gap)
            if self.meter.is_exhausted:
                self._stop.set()  # This also ends a job whose engine is still starting.

    def write_beat(self, durable: bool = False) -> None:
        beat = self.beat
        beat.updated = time.time()
        if beat.ready and beat.useful_tokens:
            timeline = beat.timeline or [(beat.ready, 0)]
            if len(timeline) > 1 and beat.updated - timeline[-2][0] < (beat.updated - beat.ready) / _TIMELINE:
                timeline = timeline[:-1]
            beat.timeline = [
                *(timeline[::2] if len(timeline) > 2 * _TIMELINE else timeline),
                (round(beat.updated, 2), beat.useful_tokens),
            ]
        path = self.run.attempts / self.stage / f"{self.task}.{self.id}.json"
        files.replace(path, self.beat.encode(), durable=durable)


def read_heartbeats(run: Folder, stage: str, tasks: Collection[str] | None = None) -> list[Heartbeat]:
    """Return the attempts at these tasks of a stage, or at all of them, sorted by task and then by time."""
    folder, attempts = run.attempts / stage, defaultdict(list)
    for task, _, attempt in (name.rpartition(".") for name in files.names(folder, ".json")):
        if tasks is None or task in tasks:
            attempts[task].append(attempt)

    def read_task(task: str) -> list[Heartbeat]:
        beats: dict[str, Heartbeat] = {}
        for attempt in reversed(attempts[task]):
            # A node that lost power can leave an empty file.
            if attempt not in beats and (beat := Heartbeat.read_if_whole(folder / f"{task}.{attempt}.json")):
                beats = {each.attempt: each for each in (*beat.earlier, beat)} | beats
                beat.earlier = []
        return [beats[attempt] for attempt in sorted(beats)]

    return [beat for beats in files.in_threads(read_task, attempts) for beat in beats]
