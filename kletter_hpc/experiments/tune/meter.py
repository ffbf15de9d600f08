"""Measuring an engine's token rate at full load.

A long request can outlast a trial, so tokens are counted as they arrive and not when their request ends.
"""

import time
from bisect import bisect_left
from typing import NamedTuple

from kletter_hpc.engines.base import Engine, Reply, Request

_FULL = 0.9
_RESOLUTION_SECONDS = 0.02
# A rate is steady if the two halves of the measured time differ by at most this share of it.
_SETTLED = 0.1


class Rate(NamedTuple):
    """A measured token rate, and whether it held steady at full load."""

    tokens_per_second: float
    steady: bool


class Meter:
    """Wraps an engine, and records when it generates tokens and when it is at full load."""

    def __init__(self, engine: Engine, slots: int) -> None:
        self._engine, self._slots = engine, slots
        self.check_health, self.close = engine.check_health, engine.close
        self.finished_tokens = self._tokens = self._in_flight = 0
        self._series: list[tuple[float, int]] = []
        self._full_from = self._full_until = 0.0

    async def generate(self, request: Request) -> Reply:
        counted = 0

        def count(tokens: int) -> None:
            nonlocal counted
            self._note(tokens - counted)
            counted = tokens

        request.on_tokens = count
        self._in_flight += 1
        self._note(0)
        try:
            reply = await self._engine.generate(request)
            count(reply.tokens)
        finally:
            self._in_flight -= 1
        self.finished_tokens += reply.tokens
        return reply

    def rate(self) -> Rate:
        """Return the rate over the second half of the time at full load or, if that was brief, over the whole time."""
        begin, end = self._series[0][0], self._series[-1][0]
        if self._full_until - self._full_from < 0.25 * (end - begin) or not self._full_from:
            return Rate(self._tokens / max(end - begin, _RESOLUTION_SECONDS), steady=False)
        middle, late = (self._full_from + share * (self._full_until - self._full_from) for share in (0.5, 0.75))
        rate = self._between(middle, self._full_until)
        drift = self._between(late, self._full_until) - self._between(middle, late)
        return Rate(rate, abs(drift) <= _SETTLED * rate) if rate else Rate(self._tokens / (end - begin), steady=False)

    def _note(self, tokens: int) -> None:
        now = time.monotonic()
        self._tokens += tokens
        if self._in_flight >= _FULL * self._slots:
            self._full_from, self._full_until = self._full_from or now, now
        if len(self._series) > 1 and now - self._series[-2][0] < _RESOLUTION_SECONDS:
            self._series.pop()
        self._series.append((now, self._tokens))

    def _between(self, begin: float, end: float) -> float:
        """Return the tokens per second between two moments."""
        (t0, first), (t1, last) = (self._series[bisect_left(self._series, (moment,))] for moment in (begin, end))
        return (last - first) / (t1 - t0) if t1 > t0 else 0
