"""Measured: the most that one task's host can do on one core, with checks, journal and commit.

The engine answers at once with human translations of real documents, as soon as 3,500 requests are in flight.
An argument names another target language than German.
"""

import asyncio
import os
import random
import sys
import time
from collections import deque

from benchmarks.common import data, report, scratch_project, translate_shard
from kletter_hpc.engines.base import Reply
from kletter_hpc.text.langid import load_identifier
from tests.doubles.text import Memory

IN_FLIGHT, DOCUMENTS, TARGET = 3500, 20_000, 400_000
# As Qwen's tokenizer is thought to cut German. The one that counts here needs more tokens, which would flatter.
CHARACTERS_PER_TOKEN = 4


class InstantEngine:
    """Holds its answers until every slot waits, and then gives a few, so that the task always has all in flight."""

    def __init__(self, translate, slots):
        self._translate, self._slots, self._waiting = translate, slots, deque()
        self.most_in_flight = 0
        self._releaser = asyncio.create_task(self._release())

    async def generate(self, request):
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self.most_in_flight = max(self.most_in_flight, len(self._waiting))
        await turn
        text = self._translate(request.text)
        return Reply(text, "stop", len(text) // CHARACTERS_PER_TOKEN)

    async def _release(self):
        while True:
            before = len(self._waiting)
            await asyncio.sleep(0 if before >= self._slots else 0.002 if self.most_in_flight >= self._slots else 0.1)
            for _ in range(min(64, before) if len(self._waiting) == before else 0):
                self._waiting.popleft().set_result(None)

    def check_health(self):
        pass

    async def close(self):
        self._releaser.cancel()


def pairs(count, target, seed=0):
    """Two real documents each, so that they are as long as ClimbMix's, and fit one chunk."""
    rows = [row for row in data("parallel_docs" if target == "de" else "many_languages") if len(row["en"]) < 3500]
    rng = random.Random(seed)
    joined = (rng.sample(rows, 2) for _ in range(count))
    return [tuple("\n".join(row[side].strip() for row in own) for side in ("en", target)) for own in joined]


def main(target="de"):
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    documents = pairs(DOCUMENTS, target)
    translations = Memory(documents, target)
    with scratch_project() as project:
        project.set(engine={"concurrency": IN_FLIGHT}, translate={"target": target})
        project.write([{"text": source} for source, _ in documents])
        project.run(until="index")
        load_identifier(None)  # A task does this once, for a shard that is many times larger.
        began = time.monotonic()
        engine = translate_shard(project, lambda _: InstantEngine(translations, IN_FLIGHT))
        seconds = time.monotonic() - began
        status, characters = project.status(), sum(map(len, project.texts()))
    assert status.documents.translated > 0.99 * DOCUMENTS and engine.most_in_flight >= IN_FLIGHT
    report("documents/s", f"{DOCUMENTS / seconds:,.0f}")
    for name, tokens in (("SmolLM2's", status.tokens.output), ("of 4 characters", characters / CHARACTERS_PER_TOKEN)):
        report(f"output tokens/s, {name}", f"{tokens / seconds:,.0f}", f"{TARGET:,}", tokens / seconds >= TARGET)


if __name__ == "__main__":
    main(*sys.argv[1:])
