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
MOST_KILLERS = 10
"""An engine that dies on more documents of one shard is itself to blame."""


class Crash(Record):
    crowd: list[Key]
    """The chunks that were in flight."""
    narrowed: list[Key]
    """Those among them that had been in flight at an earlier crash."""


class Crashes:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._company: dict[Key, int] = {}
        self.deaths_alone = Counter[Key]()
        for path in sorted(attempt.folder.parent.glob(f"*/{_FILE}")):
            if crash := Crash.read_if_whole(path):
                self._company |= dict.fromkeys(crash.crowd, len(crash.crowd))
                self._company |= dict.fromkeys(crash.narrowed, len(crash.narrowed))
                self.deaths_alone.update(crash.crowd if len(crash.crowd) == 1 else ())
        self._lane = asyncio.Semaphore(_FEW_CHUNKS // 2)
        self._waiting: list[tuple[int, Key, asyncio.Future[None]]] = []

    def __contains__(self, key: Key) -> bool:
        return key in self._company

    async def wait_for_turn(self, key: Key) -> None:
        if self._company[key] > _FEW_CHUNKS:
            await self._lane.acquire()
        else:  # The likeliest killer goes last, so that the others are saved before the engine dies again.
            turn = asyncio.get_running_loop().create_future()
            heapq.heappush(self._waiting, (self.deaths_alone[key], key, turn))
            await turn

    def end_turn(self, key: Key) -> None:
        if self._company[key] > _FEW_CHUNKS:
            self._lane.release()

    def send_next_alone(self) -> None:
        if self._waiting:
            heapq.heappop(self._waiting)[2].set_result(None)

    def record(self, in_flight: list[Key]) -> None:
        crash = Crash(crowd=in_flight, narrowed=[key for key in in_flight if key in self])
        with contextlib.suppress(OSError):  # It must not hide the engine's error.
            files.replace(self._attempt.folder / _FILE, crash.encode())
