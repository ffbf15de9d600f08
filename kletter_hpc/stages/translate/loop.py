"""Keeping an engine full with the chunks of one shard."""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from kletter_hpc.checks import Verdict
from kletter_hpc.common.parallel import batched
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Shard
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.ledger import Entry, Ledger
from kletter_hpc.stages.translate.prompt import Context
from kletter_hpc.stages.translate.rejects import Rejects
from kletter_hpc.stages.translate.strands import Document, Strand, cut_document, longest_strand, strands
from kletter_hpc.stages.translate.translator import Job, Translator
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.text import tokens
from kletter_hpc.text.chunks import tail
from kletter_hpc.text.signals import pair_signals

_TICK_SECONDS = 0.25
_BATCH_STRANDS = 128
_BATCH_TOKENS = 100_000


class ShardLoop:
    """Each slot works through a strand and takes the next, so a chunk's successor never queues."""

    def __init__(
        self, attempt: Attempt, shard: Shard, rows: Iterable[Row], ledger: Ledger, counter: tokens.Counter
    ) -> None:
        self._attempt, self._shard, self._rows = attempt, shard, rows
        self._ledger, self._counter = ledger, counter
        self._config = attempt.run.config
        self._slots = self._config.engine.slots
        self._ready: asyncio.Queue[Strand | None] = asyncio.Queue(2 * _BATCH_STRANDS)
        self._sent: dict[int, float] = {}
        self._rejects = Rejects(ledger, self._config.run.max_reject_share)
        self._resumed_at = (ledger.source_tokens, ledger.tokens)
        self._identity_fixed = False
        self._saving = threading.Lock()
        self._save(self._progress())

    @property
    def finished(self) -> bool:
        ended = self._ledger.translated + self._ledger.rejected.total() + sum(self._shard.bad_rows.values())
        return ended == self._shard.rows

    async def run(self, translator: Translator) -> None:
        supervisor = asyncio.create_task(self._supervise(translator))
        work = asyncio.create_task(self._work(translator))
        try:
            done, _ = await asyncio.wait([work, supervisor], return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            self._time_unsaved()
            supervisor.cancel()
            work.cancel()
            await asyncio.gather(work, supervisor, return_exceptions=True)
            with contextlib.nullcontext() if self.finished else contextlib.suppress(OSError):
                self._save(self._progress())

    async def _work(self, translator: Translator) -> None:
        await translator.warm_up()
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._feed())
                for slot in range(self._slots):
                    group.create_task(self._fill_slot(slot, translator))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None  # every slot meets the same dead engine
        self._rejects.close_shard(self._shard.rows - sum(self._shard.bad_rows.values()))

    async def _supervise(self, translator: Translator) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._time_unsaved()
            await asyncio.to_thread(self._save, self._progress())
            self._attempt.check_stop()
            translator.engine.check_health()

    async def _feed(self) -> None:
        batches = batched(self._pending(), _size, _BATCH_TOKENS)
        while batch := await asyncio.to_thread(next, batches, None):
            for strand in batch:
                await self._ready.put(strand)
        for _ in range(self._slots):
            await self._ready.put(None)

    def _pending(self) -> Iterator[Strand]:
        translate, fixed = self._config.translate, identity.read(self._attempt.run)
        limit = longest_strand(translate, self._shard, fixed.slots if fixed else self._slots)
        budgets = translate.budgets()
        for row in self._rows:
            if not row.reason and not self._ledger.is_done(row.position):
                document = cut_document(
                    row, budgets[translate.bucket_index(row.tokens)], self._counter, translate.protect
                )
                document.saved = self._ledger.saved_texts(row.position, document.plan)
                yield from strands(document, limit)

    async def _fill_slot(self, slot: int, translator: Translator) -> None:
        while strand := await self._ready.get():
            document, previous = strand.document, None
            for index in strand.indices:
                if self._ledger.is_done(document.row.position) or document.row.position in self._rejects:
                    break  # another of its strands was rejected
                if index in document.saved:
                    previous = document.saved[index]
                    continue
                self._sent[slot] = time.monotonic()
                previous = await self._translate(translator, document, index, previous)
                del self._sent[slot]

    async def _translate(self, translator: Translator, document: Document, index: int, previous: str | None) -> str:
        row, chunk = document.row, document.chunks[index]
        text = row.text[chunk.start : chunk.end]
        job = Job(
            text,
            chunk.tokens,
            document.budget,
            self._context(document, index, previous),
            previous is not None,
        )
        verdict = await translator.translate(job) if text else Verdict("")
        reason = verdict.faults[0] if verdict.faults else None
        output_tokens = 0 if reason else self._counter.count(verdict.text)
        if not reason:
            translator.observe(chunk.tokens, output_tokens)
        # That a redo fails where its parent failed says nothing against the engine.
        (self._rejects.hold if reason and not row.detail else self._ledger.add)(
            Entry(
                position=row.position,
                document_tokens=row.tokens,
                plan=document.plan,
                index=index,
                count=len(document.chunks),
                start=chunk.start,
                end=chunk.end,
                source_tokens=chunk.tokens,
                text=verdict.text,
                tokens=output_tokens,
                warnings=verdict.warnings,
                failures=job.failures,
                wasted_tokens=job.wasted,
                signals=[] if reason else pair_signals(text, verdict.text),
                reason=reason,
                detail=job.detail,
            )
        )
        if text and not reason and self._ledger.is_done(row.position):
            self._rejects.note_success()
        return verdict.text

    def _context(self, document: Document, index: int, previous: str | None) -> Context:
        if index == 0:
            return Context()
        limit, (start, end, _) = document.budget.context_tokens, document.chunks[index - 1]
        source = document.row.text[start:end]
        if previous is None:
            return Context(source=tail(source, limit, self._counter))
        translation = tail(previous, limit, self._counter)
        return Context(translation, source[-2 * len(translation) :]) if translation else Context()

    def _save(self, progress: dict[str, Any]) -> None:
        """Progress is told only once it is on disk, since it earns a failing task further attempts."""
        with self._saving:
            if self._ledger.writer.has_pending and not self._identity_fixed:
                identity.fix(self._attempt.run)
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
            "new_units": ledger.source_tokens - self._resumed_at[0],
            "useful_tokens": ledger.tokens - self._resumed_at[1],
        }

    def _time_unsaved(self) -> None:
        now = time.monotonic()
        self._attempt.beat.unsaved_seconds = sum(now - sent for sent in self._sent.values()) / self._slots


def _size(strand: Strand) -> int:
    """So that a batch is neither many strands nor much text."""
    return _BATCH_TOKENS // _BATCH_STRANDS + sum(strand.document.chunks[index].tokens for index in strand.indices)
