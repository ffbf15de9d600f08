"""Finding a document that kills the engine, over several attempts at its shard.

When the engine dies, the chunks in flight are written down. If they were many, the next attempt sends only a few of
them at a time, among its other work. If they were few, it sends each alone, after all other work. A chunk that is
alone at two deaths is rejected.
"""

import asyncio
import contextlib
import heapq
from collections import Counter

from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.record import Record

Key = tuple[int, int]
"""A document's position in its shard, and the number of one of its chunks."""

_FILE = "crash-journal"
_FEW_CHUNKS = 128
KILLER = "killed_engine"
"""The reason with which a document that kills the engine is rejected."""
MOST_KILLERS = 10
"""The most documents of a shard that are rejected for killing the engine. Beyond that, the engine is to blame."""


class Crash(Record):
    """The record of one death of the engine."""

    crowd: list[Key]
    """The chunks that were in flight."""
    narrowed: list[Key]
    """The chunks in `crowd` that had also been in flight at an earlier crash."""


class Crashes:
    """The chunks that were in flight when earlier attempts' engines died, and the order in which they are resent."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._crowd_size: dict[Key, int] = {}
        self.deaths_alone = Counter[Key]()
        for path in sorted(attempt.folder.parent.glob(f"*/{_FILE}")):
            if crash := Crash.read_if_whole(path):
                self._crowd_size |= dict.fromkeys(crash.crowd, len(crash.crowd))
                self._crowd_size |= dict.fromkeys(crash.narrowed, len(crash.narrowed))
                self.deaths_alone.update(crash.crowd if len(crash.crowd) == 1 else ())
        self._few_at_a_time = asyncio.Semaphore(_FEW_CHUNKS // 2)
        self._waiting: list[tuple[int, Key, asyncio.Future[None]]] = []

    def __contains__(self, key: Key) -> bool:
        return key in self._crowd_size

    async def wait_for_turn(self, key: Key) -> None:
        """Wait until this suspect chunk may be sent: with a few others if its crowd was large, or else alone."""
        if self._crowd_size[key] > _FEW_CHUNKS:
            await self._few_at_a_time.acquire()
        else:  # The likeliest killer goes last, so that the others are saved before the engine dies again.
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (self.deaths_alone[key], key, turn))
            await turn

    def end_turn(self, key: Key) -> None:
        if self._crowd_size[key] > _FEW_CHUNKS:
            self._few_at_a_time.release()

    def send_next_alone(self) -> None:
        if self._waiting:
            heapq.heappop(self._waiting)[2].set_result(None)

    def record(self, in_flight: list[Key]) -> None:
        """Save the chunks that were in flight when the engine died, for the next attempt to read."""
        crash = Crash(crowd=in_flight, narrowed=[key for key in in_flight if key in self])
        with contextlib.suppress(OSError):  # It must not hide the engine's error.
            files.replace(self._attempt.folder / _FILE, crash.encode())
