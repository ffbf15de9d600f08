"""Translating one chunk: ask, check, and retry with settings that suit the fault."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

from kletter_hpc.checks import Checker, Verdict
from kletter_hpc.checks.loops import is_looping
from kletter_hpc.config.translate import Budget
from kletter_hpc.engines.base import Engine, Request, RequestError
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.stages.translate.probe import Probe
from kletter_hpc.stages.translate.prompt import Context, Prompt
from kletter_hpc.stages.translate.retries import RetrySettings, next_retry
from kletter_hpc.text import protect
from kletter_hpc.text.chunks import pack, tail
from kletter_hpc.text.tokens import Counter

_CAP_MARGIN = 1.4
_SMALLEST_PIECE = 48
_FREE_OUTAGES = 3
_NEGLIGIBLE_CHANCE = 1e-4
_PROTECTION = ("lost_protected", "lost_url", "lost_markup")
_PROBE_BUDGET = Budget(chunk_tokens=0, context_tokens=0, alpha=8, beta=0, max_output_tokens=256)


@dataclass(slots=True)
class Job:
    """A chunk, and what has been spent on it."""

    text: str
    tokens: int
    budget: Budget
    context: Context
    urgent: bool
    failures: list[str] = field(default_factory=list)
    generated: int = 0
    wasted: int = 0
    """The tokens that the failed tries generated."""
    outages: int = 0
    detail: str = ""


class Translator:
    """A translator of single chunks, which checks each reply and retries until it passes or the tries run out."""

    def __init__(self, settings: RunSettings, engine: Engine, counter: Counter) -> None:
        self.engine, self._counter = engine, counter
        self._config = config = settings.config
        source, target = settings.languages
        identifier = settings.language_model
        self._prompt = Prompt(settings.prompt, source.name, target.name)
        tolerated = [*config.checks.tolerate, *(() if config.translate.protect else _PROTECTION)]
        self._checker = Checker(
            source, target, identifier.path if identifier else None, self._prompt.instruction, tolerated
        )
        self._probes = config.translate.probes or source.probes
        self.probe = Probe(self._translate_probe, self._probes, config.engine.retry_seconds)
        self._one_suspect_at_a_time = asyncio.Lock()
        self._source_tokens = self._output_tokens = 0

    async def warm_up(self) -> None:
        """Translate a test sentence, to learn the ratio of output to source tokens before any output limit is set."""
        sentence = self._probes[0]
        if not (verdict := await self.probe.patiently(sentence)).faults:
            self.observe(self._counter.count(sentence), self._counter.count(verdict.text))

    def observe(self, source_tokens: int, output_tokens: int) -> None:
        """Add an accepted translation to the ratio of output to source tokens, from which output limits follow."""
        self._source_tokens += source_tokens
        self._output_tokens += output_tokens

    async def translate(self, job: Job, review: Callable[[Job], Awaitable[float]] | None = None) -> Verdict:
        """Return a verdict whose faults, if it has any, are final.

        The engine is examined before and after the last try, by `review` or else by the test sentence. A review
        returns how often the engine fails on good chunks, and the tries go on until that cannot explain the failures.
        """
        retry, attempts = RetrySettings(), self._config.translate.max_attempts
        while True:
            verdict = await self._try_through_outages(job, retry)
            if not verdict.faults:
                return verdict
            fault = verdict.faults[0]
            retry = next_retry(retry, fault, repeated=fault in job.failures)
            job.failures.append(fault)
            job.wasted = job.generated
            if (extra_tries := len(job.failures) - attempts + 1) >= 0:
                if not review:
                    await self.probe.confirm()
                flakiness = await review(job) if review else 0
                if extra_tries and flakiness**extra_tries < _NEGLIGIBLE_CHANCE:
                    return verdict
                if extra_tries:  # Smaller pieces would give a flaky engine more chances to fail.
                    retry = RetrySettings()

    async def try_once(self, job: Job) -> Verdict:
        return await self._try_through_outages(job, RetrySettings())

    async def _try_through_outages(self, job: Job, retry: RetrySettings) -> Verdict:
        """Try once, not counting outages.

        Chunks that were in flight during repeated outages are retried one at a time, to find the one that causes them.
        """
        while True:
            suspect, job.detail = job.outages >= _FREE_OUTAGES, ""
            async with self._one_suspect_at_a_time if suspect else contextlib.nullcontext():
                began = time.monotonic()
                try:
                    return await self._try(job, retry)
                except RequestError as error:
                    await self.probe.confirm()
                    if suspect or not self.probe.outage_since(began):
                        job.detail = str(error)
                        return Verdict("", ["request_refused" if error.refused else "request_failed"])
                    job.outages += 1

    async def _try(self, job: Job, retry: RetrySettings) -> Verdict:
        text, originals = protect.mask(job.text) if retry.masked else (job.text, {})
        context = job.context if retry.context else Context()
        if retry.pieces > 1:
            verdict = await self._in_pieces(job, text, context, retry)
        else:
            verdict = await self._ask(job, text, job.tokens, context, retry)
        if verdict.faults or (retry.pieces == 1 and not originals):
            return replace(verdict, text=protect.unmask(verdict.text, originals))
        # Short pieces are judged leniently, so the whole is judged again.
        return self._checker.check(job.text, protect.unmask(verdict.text, originals))

    async def _in_pieces(self, job: Job, text: str, context: Context, retry: RetrySettings) -> Verdict:
        limit = max(_SMALLEST_PIECE, math.ceil(1.2 * job.tokens / retry.pieces))
        joined, position = "", 0
        for start, end, tokens in pack(text, (0, len(text)), limit, self._counter):
            if not protect.has_prose(text[start:end]):
                continue
            verdict = await self._ask(job, text[start:end], tokens, context, retry)
            if verdict.faults:
                return verdict
            joined += text[position:start] + verdict.text
            position = end
            if retry.context:
                context = Context(tail(verdict.text, job.budget.context_tokens, self._counter), text[start:end])
        return Verdict(joined + text[position:])

    async def _ask(self, job: Job, text: str, tokens: int, context: Context, retry: RetrySettings) -> Verdict:
        sampling = self._config.sampling
        request = Request(
            text,
            self._prompt.render(text, context),
            max_tokens=self._cap(tokens, job.budget, retry),
            temperature=sampling.retry_temperature if retry.warm else sampling.temperature,
            urgent=job.urgent or bool(job.failures),
            retry=bool(job.failures),
            is_looping=None if "loop" in self._config.checks.tolerate else partial(is_looping, text),
        )
        reply = await self.engine.generate(request)
        job.generated += reply.tokens
        output = self._checker.unwrap(text, reply.text.strip())
        verdict = self._checker.check(text, output, reply.finish, *context)
        if output != reply.text.strip():
            verdict.warnings.append("unwrapped")
        return verdict

    def _cap(self, tokens: int, budget: Budget, retry: RetrySettings) -> int:
        needed = _CAP_MARGIN * tokens * self._output_tokens / max(self._source_tokens, 1)
        return min(
            budget.max_output_tokens,
            math.ceil(max(budget.alpha * tokens + budget.beta, needed)) * retry.cap_factor,
        )

    async def _translate_probe(self, sentence: str) -> Verdict:
        job = Job(sentence, self._counter.count(sentence), _PROBE_BUDGET, Context(), urgent=True)
        return await self._ask(job, sentence, job.tokens, job.context, RetrySettings())
