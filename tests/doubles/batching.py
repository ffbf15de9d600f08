"""Engines that simulate continuous batching on B200s with Qwen3.5-397B-FP8. Every figure in them is an estimate.

step = (weights + state and cache of the running sequences) / bandwidth + tokens in the step * cost per token
"""

import asyncio
import heapq
import time
import zlib
from itertools import count
from typing import NamedTuple

from kletter_hpc.engines.base import EngineError, Reply
from kletter_hpc.text import protect
from tests.doubles.text import german

WEIGHT_BYTES, CACHE_MEMORY, BYTES_PER_SECOND = 58e9, 106e9, 3e12
OUTPUT_PER_SOURCE_TOKEN, CHARACTERS_PER_TOKEN = 1.4, 5.4
LOOP_SEEN_AFTER = 256


class Layout(NamedTuple):
    """Of one GPU."""

    sequences: int = 384
    state_bytes: float = 192e6
    cache_bytes_per_token: float = 30.7e3
    unused_block_bytes: float = 33e6
    seconds_per_token: float = 110e-6
    balance: float = 0.96
    """Data-parallel ranks wait for the busiest."""


DP8_EP = Layout()
TP8 = Layout(128, cache_bytes_per_token=4 * 30.7e3, unused_block_bytes=0, seconds_per_token=143e-6, balance=1)
SMALL_CACHE = Layout(768, state_bytes=98e6, cache_bytes_per_token=15.4e3, unused_block_bytes=17e6)


class _CostModel:
    def __init__(self, layout, gpus=1, loops=0.0, stops_loops=True):
        self.layout, self.gpus, self._loops, self._stops_loops = layout, gpus, loops, stops_loops
        self.clock = self.sequence_seconds = 0.0
        self.tokens = self.useful_tokens = self._step = self._cached = self._reserved = 0
        self._waiting, self._running, self._order = [], [], count()
        self._stepper = asyncio.create_task(self._run())

    @property
    def fullness(self):
        """Against an engine that does the same work with every slot taken at every step."""
        full_steps = self.tokens / self.layout.sequences / self.gpus
        return (self.sequence_seconds + full_steps * WEIGHT_BYTES / BYTES_PER_SECOND) / self.layout.balance / self.clock

    async def generate(self, request):
        prompt = sum(len(message.content) for message in request.messages) / CHARACTERS_PER_TOKEN
        tokens, finish = 1 + round(len(request.text) / CHARACTERS_PER_TOKEN * OUTPUT_PER_SOURCE_TOKEN), "stop"
        draw = zlib.crc32(request.text.encode()) / 2**32
        if draw < self._loops and not request.retry:
            seen = round(tokens * draw / self._loops) + LOOP_SEEN_AFTER
            is_seen = self._stops_loops and seen < request.max_tokens
            tokens, finish = (seen, "repetition") if is_seen else (request.max_tokens, "length")
        done = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (not request.urgent, next(self._order), self._now(), prompt, tokens, done))
        await done
        self.useful_tokens += tokens * (finish == "stop")
        return Reply(_faithful(request.text) if finish == "stop" else "und so weiter " * 50, finish, tokens)

    def _advance(self):
        layout, prefill, later = self.layout, 0, []
        while self._waiting and len(self._running) < layout.sequences * self.gpus:
            _, order, arrived, prompt, tokens, done = self._waiting[0]
            # A scheduler that never evicts: it reserves what a sequence holds on average.
            size = layout.state_bytes + layout.unused_block_bytes + (prompt + tokens / 2) * layout.cache_bytes_per_token
            if self._reserved + size > CACHE_MEMORY * self.gpus:
                break
            entry = heapq.heappop(self._waiting)
            if arrived > self.clock:
                later.append(entry)
                continue
            heapq.heappush(self._running, (self._step + tokens, order, prompt + tokens, size, done))
            prefill, self._reserved = prefill + prompt, self._reserved + size
        for entry in later:
            heapq.heappush(self._waiting, entry)
        running = len(self._running)
        self._step += 1
        self._cached += prefill + running
        self.tokens += running
        moved = 2 * running * layout.state_bytes + self._cached * layout.cache_bytes_per_token
        seconds = (moved / BYTES_PER_SECOND + (running + prefill) * layout.seconds_per_token) / self.gpus
        self.sequence_seconds += seconds
        self.clock += (seconds + WEIGHT_BYTES / BYTES_PER_SECOND) / layout.balance
        while self._running and self._running[0][0] <= self._step:
            _, _, length, size, done = heapq.heappop(self._running)
            self._cached, self._reserved = self._cached - length, self._reserved - size
            if not done.cancelled():
                done.set_result(None)

    def check_health(self):
        if self._stepper.done():
            self._stepper.result()

    async def close(self):
        self._stepper.cancel()


class BatchingEngine(_CostModel):
    """Its clock runs `speed` times faster than the real one, so any delay of the host counts that many times over."""

    def __init__(self, layout, speed):
        super().__init__(layout)
        self._speed, self._began = speed, time.monotonic()

    def _now(self):
        return (time.monotonic() - self._began) * self._speed

    async def _run(self):
        while True:
            await asyncio.sleep(0.001)
            now = self._now()
            while self.clock < now:  # catches up after a busy host, without the requests that came too late
                self._advance()


class VirtualEngine(_CostModel):
    """Its clock moves only while the host has nothing to do, which must then use no threads. It dies at `lifetime`."""

    def __init__(self, layout, lifetime, **options):
        super().__init__(layout, **options)
        self._lifetime = lifetime

    def _now(self):
        return self.clock

    async def _run(self):
        ready = asyncio.get_running_loop()._ready
        while self.clock < self._lifetime:
            await asyncio.sleep(0)
            while not ready and (self._waiting or self._running) and self.clock < self._lifetime:
                self._advance()
        raise EngineError("preempted")


def _faithful(text):
    """Translate as a strong model does, which leaves link targets, tags and the like as they are."""
    shown, originals = protect.mask(text)
    return protect.unmask(german(shown), originals)
