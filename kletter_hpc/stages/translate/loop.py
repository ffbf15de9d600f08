"""Keeping an engine full with the chunks of one shard."""

import asyncio
import contextlib
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from kletter_hpc.common.parallel import batched
from kletter_hpc.config.translate import Budget
from kletter_hpc.engines.base import EngineError
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Shard
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.crashes import KILLER, MOST_KILLERS, Crashes, Key
from kletter_hpc.stages.translate.draft import Draft, Translation
from kletter_hpc.stages.translate.ledger import Entry, Ledger
from kletter_hpc.stages.translate.limits import FEW_ROWS
from kletter_hpc.stages.translate.prompt import Context
from kletter_hpc.stages.translate.review import (
    FEW_DOCUMENTS,
    SAMPLED_DOCUMENTS,
    MostlyFailing,
    Review,
    SickEngine,
    Witnesses,
    is_most,
)
from kletter_hpc.stages.translate.slots import Slots
from kletter_hpc.stages.translate.strands import Document, Strand, cut_document, longest_strand, strands
from kletter_hpc.stages.translate.translator import Job, Translator, context_after
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.text import tokens
from kletter_hpc.text.signals import pair_signals

_TICK_SECONDS = 0.25
_BATCH_STRANDS = 128
_BATCH_TOKENS = 100_000
# An engine that has gone bad earns the task another attempt only if it first did this share of the shard.
_WORTH_A_RESTART = 0.1
_HOPELESS = 3
"""A document that will be rejected anyway is given up once this many chunks in a row have failed completely."""


class ShardLoop:
    """The loop that translates one shard. A strand keeps its slot to its end, so its next chunk never queues."""

    def __init__(
        self,
        run: RunFolder,
        attempt: Attempt,
        shard: Shard,
        rows: Iterable[Row],
        sample: Callable[[int], list[Row]],
        ledger: Ledger,
        counter: tokens.Counter,
    ) -> None:
        """Set up the loop. `rows` come in the order in which to start them, and `sample(n)` returns n random rows."""
        self._run, self._attempt, self._shard, self._rows, self._sample = run, attempt, shard, rows, sample
        self._ledger, self._counter, self._config = ledger, counter, run.config
        self._budgets = self._config.translate.budgets()
        self._slots, self._crashes = Slots(self._config.engine.slots, self._on_idle), Crashes(attempt)
        self._ready: asyncio.Queue[Strand | None] = asyncio.Queue(2 * _BATCH_STRANDS)
        self._in_flight: dict[Key, tuple[float, Document, Job]] = {}
        self._resumed_at = (ledger.source_tokens, ledger.tokens)
        self._identity_fixed = self._engine_has_worked = False
        self._saving = threading.Lock()
        self._save(self._progress())

    @property
    def finished(self) -> bool:
        ended = self._ledger.translated + self._ledger.rejected.total() + sum(self._shard.bad_rows.values())
        return ended == self._shard.rows

    async def run(self, translator: Translator, witnesses: Witnesses) -> None:
        """Translate the shard's remaining chunks, and save the progress however the loop ends."""
        self._translator, self._witnesses = translator, witnesses
        self._review = Review(translator, witnesses, self._slots, self._sampled_jobs, self._config.run.max_reject_share)
        tasks = [asyncio.create_task(work) for work in (self._work(), self._supervise(), self._review.run())]
        done: set[asyncio.Task[None]] = set()
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._time_unsaved()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            error = next(filter(None, (task.exception() for task in done)), None)
            while isinstance(error, ExceptionGroup):  # Every request meets the same dead engine.
                error = error.exceptions[0]
            crashed = isinstance(error, EngineError) and not isinstance(error, SickEngine)
            narrowed = crashed and self._note_crash(str(error))
            with contextlib.nullcontext() if self.finished else contextlib.suppress(OSError):
                self._save(self._progress())
        beat = self._attempt.beat
        if isinstance(error, SickEngine):
            beat.progressed = beat.new_units >= _WORTH_A_RESTART * beat.units
        beat.progressed |= narrowed
        if (killers := self._ledger.rejected[KILLER]) > MOST_KILLERS and self._config.run.max_reject_share < 1:
            error = MostlyFailing(f"the engine has died on {killers} documents, each of them alone")
        if isinstance(error, SickEngine | MostlyFailing):
            self._ledger.distrust_rejects()
            beat.rejected, beat.rejected_units = self._shard.bad_rows, 0
        if error:
            raise error

    async def _work(self) -> None:
        await self._translator.warm_up()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._feed())
            with self._slots.busy():
                while strand := await self._ready.get():
                    await self._slots.take()
                    group.create_task(self._translate_strand(strand))

    async def _supervise(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._time_unsaved()
            await asyncio.to_thread(self._save, self._progress())
            self._attempt.check_stop()
            self._translator.engine.check_health()

    def _on_idle(self) -> None:
        if not self._review.begin():
            self._crashes.send_next_alone()

    async def _feed(self) -> None:
        batches = batched(self._pending(), _batch_weight, _BATCH_TOKENS)
        while batch := await asyncio.to_thread(next, batches, None):
            for strand in batch:
                await self._ready.put(strand)
        await self._ready.put(None)

    def _pending(self) -> Iterator[Strand]:
        fixed = identity.read(self._run)
        limit = longest_strand(self._config.translate, self._shard, (fixed or self._config.engine).slots)
        for row in self._rows:
            if row.reason:
                continue
            if not self._ledger.is_done(row.position):
                document = self._cut(row)
                document.saved = self._ledger.saved_contexts(row.position, document.plan)
                yield from strands(document, limit)
            elif self._witnesses.lacks(min(row.tokens, self._budget(row).chunk_tokens - 1)):
                first = self._ledger.entries(row.position)[0]
                if first.tokens and not first.failures:
                    text = row.text[first.start : first.end]
                    self._witnesses.add(
                        Job(text, first.source_tokens, self._budget(row), Context(), urgent=True, metadata=row.metadata)
                    )

    def _budget(self, row: Row) -> Budget:
        return self._budgets[self._config.translate.bucket_index(row.tokens)]

    def _cut(self, row: Row) -> Document:
        size = self._counter.count(row.text) if self._run.settings.has_changed_tokenizer else row.tokens
        return cut_document(row, size, self._budget(row), self._counter, self._config.translate.protect)

    def _sampled_jobs(self) -> list[Job]:
        """Return the first chunks of random documents, without those that are known to be difficult."""
        for draws in (SAMPLED_DOCUMENTS, 32 * SAMPLED_DOCUMENTS):  # Most rows may be unreadable or without prose.
            rows = (row for row in self._sample(draws) if not row.reason and not row.detail)
            jobs = (
                self._job(self._cut(row), 0, None) for row in rows if not self._crashes.deaths_alone[row.position, 0]
            )
            if len(usable := [job for job in jobs if job.text]) >= min(draws, self._shard.rows) / 2:
                break
        return random.sample(usable, min(len(usable), SAMPLED_DOCUMENTS))

    async def _translate_strand(self, strand: Strand) -> None:
        document, previous, failed_in_a_row = strand.document, None, 0
        for index in strand.indices:
            if self._ledger.is_done(document.row.position):
                break  # It has been given up.
            if index in document.saved:
                previous = document.saved[index]
                continue
            job = self._job(document, index, previous)
            translation = await self._translate(document, index, job)
            entry = self._entry(document, index, job, translation)
            # A document that is lost is still translated for a later redo, unless nothing of it seems to pass.
            failed_in_a_row = failed_in_a_row + 1 if translation.failed and entry.text == job.text else 0
            document.untranslated_share += entry.untranslated_share
            if (
                failed_in_a_row >= _HOPELESS
                and document.untranslated_share > self._config.checks.max_untranslated_share
            ):
                entry.reason = entry.fault
            self._ledger.add(entry)
            if entry.fault and not document.row.detail:  # That a redo fails where its parent did says nothing.
                self._refuse_mostly_failing()
            previous = entry.as_context
        self._slots.give_back()

    async def _translate(self, document: Document, index: int, job: Job) -> Translation:
        if index in document.given or not job.text:
            return document.given.get(index, Translation(""))
        key = (document.row.position, index)

        async def review(job: Job) -> float:
            self._in_flight.pop(key, None)
            # With a single try, only a review right after it says anything about the engine that made it.
            request = self._review.request(job, at_once=self._config.translate.max_attempts == 1)
            flakiness = await self._slots.without_slot(request)
            self._in_flight[key] = time.monotonic(), document, job
            return flakiness

        if key in self._crashes:
            await self._slots.without_slot(self._crashes.wait_for_turn(key))
            if not self._engine_has_worked and (self._crashes.deaths_alone[key] or self._witnesses):
                await review(job)
                self._engine_has_worked = bool(self._witnesses) or self._shard.rows <= FEW_DOCUMENTS
        self._in_flight[key] = time.monotonic(), document, job
        translation = await self._translator.translate(job, review)
        del self._in_flight[key]
        if key in self._crashes:
            self._crashes.end_turn(key)
        if not translation.failed:
            self._engine_has_worked = True
            self._review.note_pass(job)
        return translation

    def _refuse_mostly_failing(self) -> None:
        """Stop an engine whose witnesses pass only because they are unlike the documents that fail."""
        rejected, shard = self._ledger.rejected, self._shard
        shares = rejected.total() / shard.rows, self._ledger.rejected_tokens / shard.tokens
        half = 0.5 + 2 / math.sqrt(shard.rows)  # A small shard may get beyond one half by chance.
        if rejected.total() > FEW_ROWS and is_most(*shares, max(half, self._config.run.max_reject_share)):
            reason = rejected.most_common(1)[0][0]
            raise MostlyFailing(f"{rejected.total():,} of {shard.rows:,} documents failed, mostly as {reason}")

    def _job(self, document: Document, index: int, previous: str | None) -> Job:
        start, end, size = document.chunks[index]
        context = self._context(document, index, previous)
        text, metadata = document.row.text[start:end], document.row.metadata
        return Job(text, size, document.budget, context, urgent=previous is not None, metadata=metadata)

    def _entry(self, document: Document, index: int, job: Job, translation: Translation) -> Entry:
        row, chunk, failed = document.row, document.chunks[index], translation.failed
        is_generated = index not in document.given and not (failed and translation.text == job.text)
        output_tokens = self._counter.count(translation.text) if is_generated else 0
        if is_generated and not failed:
            self._translator.observe(chunk.tokens, output_tokens)
        return Entry(
            position=row.position,
            document_tokens=row.tokens,
            plan=document.plan,
            index=index,
            count=len(document.chunks),
            start=chunk.start,
            end=chunk.end,
            source_tokens=chunk.tokens,
            text=translation.text,
            tokens=output_tokens,
            warnings=translation.warnings,
            failures=job.failures,
            wasted_tokens=job.wasted,
            signals=pair_signals(job.text, translation.text),
            detail=job.detail if failed else "",
            untranslated=translation.untranslated,
            untranslated_share=sum(end - start for start, end, _, _ in translation.untranslated) / len(row.text),
            fault=failed.fault if failed else None,
            failed_span=(chunk.start + failed.start, chunk.start + failed.end) if failed else None,
            last_attempt=failed.output if failed else None,
        )

    def _note_crash(self, error: str) -> bool:
        """Record the chunks that were in flight when the engine died, and return whether that singles one out."""
        self._crashes.record(list(self._in_flight))
        if len(self._in_flight) != 1 or not self._engine_has_worked:
            return False
        [(key, (_, document, job))] = self._in_flight.items()
        if self._crashes.deaths_alone[key]:
            job.failures.append(KILLER)
            job.detail = f"The engine failed twice with nothing else in flight: {error}"
            entry = self._entry(document, key[1], job, Draft(job.text, KILLER).translation())
            self._ledger.add(replace(entry, reason=KILLER))
        return key in self._crashes

    def _context(self, document: Document, index: int, previous: str | None) -> Context:
        if index == 0:
            return Context()
        limit, (start, end, _) = document.budget.context_tokens, document.chunks[index - 1]
        return context_after(document.row.text[start:end], previous, limit, self._counter)

    def _save(self, progress: dict[str, Any]) -> None:
        """Flush the journal, and only then report the progress, since that earns a failing task further attempts."""
        with self._saving:
            if self._ledger.writer.has_pending and not self._identity_fixed:
                identity.fix(self._run)
                self._identity_fixed = True
            if self._identity_fixed:
                self._ledger.writer.flush()
            for name, value in progress.items():
                setattr(self._attempt.beat, name, value)

    def _progress(self) -> dict[str, Any]:
        ledger = self._ledger
        return {
            "units": self._shard.tokens,
            "units_done": ledger.source_tokens,
            "translated": ledger.translated,
            "rejected": dict(ledger.rejected + Counter(self._shard.bad_rows)),
            "rejected_units": ledger.rejected_tokens,
            "new_units": ledger.source_tokens - self._resumed_at[0],
            "progressed": ledger.source_tokens > self._resumed_at[0],
            "useful_tokens": ledger.tokens - self._resumed_at[1],
        }

    def _time_unsaved(self) -> None:
        now, slots = time.monotonic(), self._config.engine.slots
        self._attempt.beat.unsaved_seconds = sum(now - sent for sent, _, _ in self._in_flight.values()) / slots


def _batch_weight(strand: Strand) -> int:
    """Return a strand's weight in a batch: its tokens plus a constant, which limits both text and strands."""
    return _BATCH_TOKENS // _BATCH_STRANDS + sum(strand.document.chunks[index].tokens for index in strand.indices)
