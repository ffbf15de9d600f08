"""Telling bad documents from a bad engine before anything is rejected.

A short test sentence passes on engines that fail every real chunk, and a count of failures blames the engine for a
shard whose longest rows are bad. So a chunk that keeps failing waits for a review, which asks the engine for real work
with a known outcome. A witness is a chunk that has passed at its first try, and must pass again. While there are none,
documents from all over the shard stand in for them.
"""

import asyncio
import random
import time
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import cycle, islice

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.engines.base import EngineError
from kletter_hpc.stages.translate.draft import Passage, Translation
from kletter_hpc.stages.translate.slots import Slots
from kletter_hpc.stages.translate.translator import Job, Translator

WITNESSES = 16
SAMPLED_DOCUMENTS = 32
FEW_DOCUMENTS = 3
"""A shard this small may well hold nothing but bad documents, so the test sentence has to do."""
_MOST_OF_A_SAMPLE, _MANY_ROWS = 0.75, 0.25
# A review costs its witnesses, so it waits for many chunks, or else for some time and for much other work.
_BATCH, _PATIENCE_SECONDS, _PASSES_BETWEEN = 32, 60, 25 * WITNESSES


class SickEngine(EngineError):
    """The engine answers, but fails on chunks that it has translated before."""


class MostlyFailing(PermanentError):
    """Most of a shard fails, so the engine or the prompt is a likelier cause than the documents."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]}. The task stops and rejects none of them. Check the engine and the prompt; if the corpus "
            "is to blame, set run.max_reject_share = 1"
        )


class Witnesses:
    """Chunks that passed at their first try: the latest of each size, and the earliest of all.

    The latest alone would not do, since an engine that has begun to fail some texts has picked those itself.
    """

    def __init__(self) -> None:
        self._by_size: defaultdict[int, deque[Job]] = defaultdict(lambda: deque(maxlen=WITNESSES))
        self._earliest: list[Job] = []

    def __bool__(self) -> bool:
        return any(self._by_size.values())

    def lacks(self, tokens: int) -> bool:
        return len(self._by_size[tokens.bit_length()]) < WITNESSES

    def add(self, job: Job) -> None:
        if not job.failures:
            self._by_size[job.tokens.bit_length()].append(job)
            if len(self._earliest) < 8 * WITNESSES:
                self._earliest.append(job)

    def like(self, suspects: list[Job]) -> list[Job]:
        """Return new jobs for some early witnesses, and for those nearest in size to the suspects. They may repeat."""
        usual = sorted(job.tokens for job in suspects)[len(suspects) // 2]
        jobs = [job for jobs in list(self._by_size.values()) for job in list(jobs)]
        nearest = sorted(jobs, key=lambda job: abs(job.tokens - usual))
        early = random.sample(self._earliest, min(len(self._earliest), 3 * WITNESSES // 4))
        return [
            replace(job, urgent=True, failures=[], stock_replies={})
            for job in islice(cycle([*early, *nearest]), WITNESSES)
        ]


class Review:
    def __init__(
        self, translator: Translator, witnesses: Witnesses, slots: Slots, sample: Callable[[], list[Job]], limit: float
    ) -> None:
        """`sample` returns the first chunks of random documents, and `limit` is run.max_reject_share."""
        self._translator, self._witnesses, self._slots, self._sample = translator, witnesses, slots, sample
        self._limit = limit
        self._waiting: list[tuple[Job, asyncio.Future[float]]] = []
        self._due = asyncio.Event()
        self._failed_lately: deque[bool] = deque(maxlen=4 * WITNESSES)
        self._passes, self._waiting_since, self._sampled = 0, 0.0, False

    def request(self, job: Job, at_once: bool) -> asyncio.Future[float]:
        """Return a future of the share of witnesses that fail, in a review that begins after this call."""
        if not self._waiting:
            self._waiting_since = time.monotonic()
        self._waiting.append((job, result := asyncio.get_running_loop().create_future()))
        if at_once or len(self._waiting) >= _BATCH:
            self._due.set()
        return result

    def note_pass(self, job: Job) -> None:
        self._witnesses.add(job)
        self._passes += 1
        if self._passes >= _PASSES_BETWEEN and time.monotonic() - self._waiting_since > _PATIENCE_SECONDS:
            self.begin()

    def begin(self) -> bool:
        """Begin a review, and return False if no chunk waits for one."""
        if self._waiting:
            self._due.set()
        return bool(self._waiting)

    async def run(self) -> None:
        while await self._due.wait():
            self._due.clear()
            waiting, self._waiting = self._waiting, []
            with self._slots.busy():
                await self._examine([job for job, _ in waiting])
                for _, result in waiting:
                    result.set_result(sum(self._failed_lately) / max(len(self._failed_lately), 1))

    async def _examine(self, suspects: list[Job]) -> None:
        mostly_failing, self._passes = len(suspects) >= max(_BATCH, self._passes), 0
        await self._translator.probe.confirm()
        if not self._witnesses:
            await self._try_other_documents()
        if self._witnesses:
            await self._ask_witnesses(suspects)
        if mostly_failing:
            await self._try_other_documents()

    async def _ask_witnesses(self, suspects: list[Job]) -> None:
        jobs = self._witnesses.like(suspects)
        failed = await self._failures(self._translator.try_once, jobs)
        self._failed_lately.extend([True] * len(failed) + [False] * (len(jobs) - len(failed)))
        is_sick, stubborn = 2 * len(failed) >= len(jobs), failed
        # A few may fail by chance, as a sampling engine does. Chance does not fail the same ones again and again.
        for _ in range(0 if is_sick else 2):
            stubborn = await self._failures(self._translator.try_once, [job for job, _ in stubborn])
        if is_sick or len({job.text for job, _ in stubborn}) > 1:
            raise SickEngine(
                f"the engine has gone bad: {len(failed)} of {len(jobs)} chunks that passed before now fail, "
                f"{_mostly(failed)}. The task stops, and rejects none of the documents that were failing"
            )

    async def _try_other_documents(self) -> None:
        if self._sampled:
            return
        self._sampled, jobs = True, await asyncio.to_thread(self._sample)
        if len(jobs) <= FEW_DOCUMENTS:
            return
        failed = await self._failures(self._translator.translate, jobs)
        for job in jobs:
            self._witnesses.add(job)
        tokens = sum(job.tokens for job, _ in failed) / sum(job.tokens for job in jobs)
        if is_most(len(failed) / len(jobs), tokens, max(_MOST_OF_A_SAMPLE, self._limit)):
            raise MostlyFailing(
                f"in a sample of the whole shard, {len(failed)} of {len(jobs)} documents failed, {_mostly(failed)}"
            )

    async def _failures(
        self, ask: Callable[[Job], Awaitable[Translation]], jobs: list[Job]
    ) -> list[tuple[Job, Passage]]:
        async def in_a_slot(job: Job) -> Translation:
            await self._slots.take()
            translation = await ask(job)
            self._slots.give_back()
            return translation

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(in_a_slot(job)) for job in jobs]
        return [(job, passage) for job, task in zip(jobs, tasks, strict=True) if (passage := task.result().failed)]


def is_most(rows: float, tokens: float, limit: float) -> bool:
    """Return whether these shares of failed rows and tokens point at the engine. A few long documents do not."""
    return rows > limit or (tokens > limit and rows > _MANY_ROWS)


def _mostly(failed: list[tuple[Job, Passage]]) -> str:
    fault = Counter(passage.fault for _, passage in failed).most_common(1)[0][0]
    example = next(passage.output or job.detail for job, passage in failed if passage.fault == fault)
    return f"mostly as {fault} ({example[:200]!r})"
