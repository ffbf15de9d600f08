"""One try at one task, and the heartbeat file that tells others how it is going."""

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from kletter_hpc.common.errors import Interrupted
from kletter_hpc.common.parallel import repeating
from kletter_hpc.store import files
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.record import Record

_TIMELINE = 16


class Place(BaseModel):
    """Where an attempt runs. Stage code only passes this on."""

    node: str = Field(default_factory=socket.gethostname)
    gpus: int = 0
    """On all its nodes."""
    first_gpu: int | None = None
    nodes: int = 1
    started: float = Field(default_factory=time.time)
    job: str | None = None
    restart: int = 0
    log: str | None = None


class Heartbeat(Record):
    stage: str
    task: str
    attempt: str
    place: Place
    updated: float = 0
    ready: float | None = None
    """When the engine was up."""
    outcome: Literal["running", "done", "superseded", "interrupted", "failed"] = "running"
    error: str | None = None
    hopeless: bool = False
    """Another attempt would fail in the same way."""
    signals: list[str] = Field(default=[])
    splitter: str | None = None
    """The library that finds sentences on its node."""
    # The task as a whole, earlier attempts included. Units are bytes or source tokens.
    units: int = 0
    units_done: int = 0
    translated: int = 0
    rejected: dict[str, int] = Field(default={})
    # This attempt alone.
    new_units: int = 0
    """Saved for good, so a later attempt need not repeat them."""
    useful_tokens: int = 0
    timeline: list[tuple[float, int]] = Field(default=[])
    """Times and useful tokens by then, ever more widely spaced."""
    unsaved_seconds: float = 0
    """Engine time in the requests in flight, which a kill now would lose."""

    @property
    def alive(self) -> bool:
        return self.outcome == "running" and time.time() - self.updated < 10 + 3 * self.gap

    @property
    def gap(self) -> float:
        """Until the next beat. It grows with the attempt, so a killed one is timed to 1%."""
        return min(max(1, (self.updated - self.place.started) / 100), 15)


def new_attempt_id() -> str:
    """Unique, and sorts by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}"[:-3] + f"-{secrets.token_hex(3)}"


class Attempt:
    def __init__(
        self,
        run: RunFolder,
        stage: str,
        task: str,
        place: Place,
        stop: threading.Event,
        id: str | None = None,
    ) -> None:
        self.run, self.stage, self.task, self.id = run, stage, task, id or new_attempt_id()
        self.folder = run.work(stage) / task / self.id
        self.beat = Heartbeat(stage=stage, task=task, attempt=self.id, place=place)
        self._stop = stop
        self._overtaken = False

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def task_committed(self) -> bool:
        return self.run.manifest(self.stage, self.task).exists()

    def check_stop(self) -> None:
        if self.stopping or self._overtaken:
            raise Interrupted("stopped; the same command goes on from here")

    def discard_drafts(self) -> None:
        """Give back the space of half-written output. Only the journal and folders are of use to the next attempt."""
        for name in set(files.names(self.folder)) - {"journal"} if not self.task_committed else ():
            with contextlib.suppress(OSError):
                (self.folder / name).unlink()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        self.write_beat()  # fails early in a folder that cannot be written
        try:
            with repeating(lambda: self.beat.gap, self._beat_once):
                yield
        finally:
            with contextlib.suppress(OSError):  # must not hide the error that ended the attempt
                self.write_beat(durable=True)

    def _beat_once(self) -> None:
        with contextlib.suppress(OSError):  # the task's own writes report a broken disk
            self.write_beat()
            self._overtaken = self.task_committed

    def write_beat(self, durable: bool = False) -> None:
        beat = self.beat
        beat.updated = time.time()
        if beat.ready and self.stage == "translate":
            line = beat.timeline or [(beat.ready, 0)]
            if len(line) > 1 and beat.updated - line[-2][0] < (beat.updated - beat.ready) / _TIMELINE:
                line = line[:-1]
            beat.timeline = [
                *(line[::2] if len(line) > 2 * _TIMELINE else line),
                (round(beat.updated, 2), beat.useful_tokens),
            ]
        path = self.run.attempts / self.stage / f"{self.task}.{self.id}.json"
        files.replace(path, self.beat.encode(), durable=durable)


def read_heartbeats(run: RunFolder, stage: str, task: str = "") -> list[Heartbeat]:
    """A stage's attempts, by task and then by time."""
    folder, beats = run.attempts / stage, []
    for name in files.names(folder, ".json"):
        if name.startswith(task):
            content = (folder / f"{name}.json").read_bytes()
            with contextlib.suppress(ValueError):  # a node that lost power can leave an empty one
                beats.append(Heartbeat.model_validate_json(content))
    return beats
