"""Translating one chunk: ask, check, keep what passed, and ask again for the rest with settings that suit its fault."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count

from kletter_hpc.checks import Checker, Verdict, failure
from kletter_hpc.checks.loops import is_looping
from kletter_hpc.config.translate import Budget
from kletter_hpc.engines.base import Engine, Request, RequestError
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.stages.translate.draft import Draft, Passage, Translation
from kletter_hpc.stages.translate.probe import UNIDENTIFIED, Probe
from kletter_hpc.stages.translate.prompt import Context, Prompt
from kletter_hpc.stages.translate.retries import RetrySettings
from kletter_hpc.stages.translate.terms import MOST_TERMS, glossary_of
from kletter_hpc.text import protect
from kletter_hpc.text.chunks import pack, tail
from kletter_hpc.text.tokens import Counter

_CAP_MARGIN = 1.4
_PIECES, _SMALLEST_PIECE = 3, 48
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
    metadata: str = "{}"
    """The row's metadata as JSON, which the prompt may use."""
    failures: list[str] = field(default_factory=list)
    """The fault of each passage that had to be asked for again, or that failed for good."""
    wasted: int = 0
    """The generated tokens that were not kept."""
    outages: int = 0
    detail: str = ""
    stock_replies: dict[str, str] = field(default_factory=dict)
    """The outputs that were wrong as a whole, with their faults."""


class Translator:
    """A translator of single chunks, which checks each reply and repairs it until it passes or the tries run out."""

    def __init__(self, settings: RunSettings, engine: Engine, counter: Counter) -> None:
        self.engine, self._counter = engine, counter
        self._config = config = settings.config
        source, target = settings.languages
        identifier = settings.language_model.path if settings.language_model else None
        self._prompt, self._glossary = Prompt.of(settings), glossary_of(settings)
        tolerated = [*config.checks.tolerate, *(() if config.translate.protect else _PROTECTION)]
        self._checker = Checker(source, target, identifier, self._prompt.wording, tolerated, counter.control_strings)
        self._probes = config.translate.probes or source.probes
        self.probe = Probe(self._translate_probe, self._probes, config.engine.retry_seconds)
        self._one_suspect_at_a_time = asyncio.Lock()
        self._source_tokens = self._output_tokens = 0

    async def warm_up(self) -> None:
        """Translate a test sentence, to stop a wrong language at once and to learn how many tokens an output needs."""
        sentence = self._probes[0]
        if not (verdict := await self.probe.patiently(sentence)).faults:
            self.observe(self._counter.count(sentence), self._counter.count(verdict.text))
        if "wrong_language" in verdict.faults or UNIDENTIFIED in verdict.warnings:
            await self.probe.confirm()

    def observe(self, source_tokens: int, output_tokens: int) -> None:
        """Add an accepted translation to the ratio of output to source tokens, from which output limits follow."""
        self._source_tokens += source_tokens
        self._output_tokens += output_tokens

    async def translate(self, job: Job, review: Callable[[Job], Awaitable[float]] | None = None) -> Translation:
        """Return the chunk's translation, in which passages that failed on every try stand in the source language.

        The engine is examined before and after the last try, by `review` or else by the test sentence. A review
        returns how often the engine fails on good chunks, and the tries go on until that cannot explain the failures.
        """
        draft, attempts, last_tries = Draft(job.text), self._config.translate.max_attempts, 0
        for tries in count(1):
            passed_before = draft.passed_characters
            await self._try_failing_passages(job, draft, is_last_try=tries >= attempts)
            if not draft.failing:
                break
            # While tries still win passages, the engine works, and what fails is being narrowed down.
            is_gaining = attempts > 1 and tries < 2 * attempts and draft.passed_characters > passed_before
            if tries < attempts - 1 or is_gaining or not any(passage.sure for passage in draft.failing):
                continue
            if not review:
                await self.probe.confirm()
            flakiness, last_tries = await review(job) if review else 0, last_tries + (tries >= attempts)
            if last_tries and flakiness**last_tries < _NEGLIGIBLE_CHANCE:
                break
            if last_tries:  # Smaller pieces would give a flaky engine more chances to fail.
                draft.begin_again()
        return draft.translation()

    async def try_once(self, job: Job) -> Translation:
        await self._try_failing_passages(job, draft := Draft(job.text), is_last_try=True)
        return draft.translation()

    async def _try_failing_passages(self, job: Job, draft: Draft, is_last_try: bool) -> None:
        was_cut = len(draft.passages) > 1
        for passage in [piece for failing in draft.failing for piece in self._pieces(draft, failing)]:
            verdict, tokens = await self._ask_through_outages(job, draft, passage)
            failing = draft.take(passage, verdict, is_last_try)
            job.failures += [part.fault for part in failing if part.fault]
            if failing:
                job.wasted += round(tokens * sum(len(part.output) for part in failing) / (len(verdict.text) or 1))
            if is_last_try and was_cut and not draft.passed_characters:
                return  # Nothing of this chunk has ever passed, so its other pieces are not worth their tokens.
        if len(draft.passages) > 1 and not draft.failing:
            # Short passages are judged leniently, so the whole is judged again.
            failing = draft.reopen(self._checker.check(job.text, draft.translation().text))
            job.failures += [part.fault for part in failing if part.fault]
            job.wasted += sum(self._counter.count_each([part.output for part in failing]))

    def _pieces(self, draft: Draft, passage: Passage) -> list[Passage]:
        if not passage.retry.split:
            return [passage]
        tokens = self._counter.count(draft.source[passage.start : passage.end])
        limit = max(_SMALLEST_PIECE, math.ceil(1.2 * tokens / _PIECES))
        pieces = pack(draft.source, (passage.start, passage.end), limit, self._counter)
        return draft.cut(passage, [(piece.start, piece.end) for piece in pieces])

    async def _ask_through_outages(self, job: Job, draft: Draft, passage: Passage) -> tuple[Verdict, int]:
        """Ask for a passage once, not counting outages.

        Chunks that were in flight during repeated outages are retried one at a time, to find the one that causes them.
        """
        text, context = draft.source[passage.start : passage.end], self._context(job, draft, passage)
        while True:
            suspect = job.outages >= _FREE_OUTAGES
            async with self._one_suspect_at_a_time if suspect else contextlib.nullcontext():
                began = time.monotonic()
                try:
                    return await self._ask(job, text, context, passage.retry)
                except RequestError as error:
                    await self.probe.confirm()
                    if suspect or not self.probe.outage_since(began):
                        job.detail = str(error)
                        return failure(text, "", "request_refused" if error.refused else "request_failed"), 0
                    job.outages += 1

    def _context(self, job: Job, draft: Draft, passage: Passage) -> Context:
        if not passage.retry.context:
            return Context()
        if not (before := draft.before(passage)):
            return job.context
        limit, source = job.budget.context_tokens, draft.source[before.start : before.end]
        return context_after(source, None if before.fault else before.output, limit, self._counter)

    async def _ask(self, job: Job, text: str, context: Context, retry: RetrySettings) -> tuple[Verdict, int]:
        """Return the verdict on the engine's output for a text, and the tokens that it generated."""
        sampling, tokens = self._config.sampling, job.tokens if text == job.text else self._counter.count(text)
        shown, originals = protect.mask(text) if retry.masked else (text, {})
        terms = self._glossary.terms_in(shown)[:MOST_TERMS] if self._glossary else []
        request = Request(
            shown,
            self._prompt.render(shown, context, job.metadata, terms),
            max_tokens=self._cap(tokens, job.budget, retry),
            temperature=sampling.retry_temperature if retry.warm else sampling.temperature,
            urgent=job.urgent or bool(job.failures),
            retry=bool(job.failures),
            is_looping=None if "loop" in self._config.checks.tolerate else partial(is_looping, shown),
            stop=[string for string in sampling.stop if string not in shown],
        )
        reply = await self.engine.generate(request)
        bare = self._checker.unwrap(shown, reply.text.strip())
        output = protect.unmask(bare, originals) if originals else bare
        verdict = self._checker.check(text, output, reply.finish, *context, learn=not job.failures)
        if bare != reply.text.strip():
            verdict.warnings.append("unwrapped")
        return self._unless_stock_reply(job, text, verdict), reply.tokens

    def _unless_stock_reply(self, job: Job, text: str, verdict: Verdict) -> Verdict:
        """Fail an output that was wrong for other text. A refusal in any language may be as long as a short passage."""
        if verdict.text in job.stock_replies and not any(flaw.sure for flaw in verdict.flaws):
            return failure(text, verdict.text, job.stock_replies[verdict.text])
        for flaw in verdict.flaws:
            if flaw.output == (0, len(verdict.text)) and flaw.sure and len(verdict.text) < len(text) / 4:
                job.stock_replies[verdict.text] = flaw.sure[0]
        return verdict

    def _cap(self, tokens: int, budget: Budget, retry: RetrySettings) -> int:
        needed = _CAP_MARGIN * tokens * self._output_tokens / max(self._source_tokens, 1)
        return min(
            budget.max_output_tokens,
            math.ceil(max(budget.alpha * tokens + budget.beta, needed)) * retry.cap_factor,
        )

    async def _translate_probe(self, sentence: str) -> Verdict:
        job = Job(sentence, self._counter.count(sentence), _PROBE_BUDGET, Context(), urgent=True)
        verdict, _ = await self._ask(job, sentence, job.context, RetrySettings())
        if not verdict.faults and not self._checker.is_identified(verdict.text):
            verdict.warnings.append(UNIDENTIFIED)
        return verdict


def context_after(source: str, translation: str | None, limit: int, counter: Counter) -> Context:
    """Return the context for what follows a text: the end of its translation or, if it has none, of its source."""
    if translation is None:
        return Context(source=tail(source, limit, counter))
    end = tail(translation, limit, counter)
    return Context(end, source[-2 * len(end) :]) if end else Context()
