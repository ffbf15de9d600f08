"""The ledger: the record of which chunks of a shard are translated, built from the journals of all its attempts."""

import math
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.journal import JournalWriter, earlier_journals, read_at, scan

_OFFSET_BITS = 44
_NOT_DONE = -1
_DISTRUST = "distrust-journal"


@dataclass(slots=True)
class Entry:
    """A journal record: a chunk with its translation. With a reason, it rejects its document at once."""

    position: int
    """The document's position in its shard. Ids are not used, since they may repeat."""
    document_tokens: int
    plan: int
    """A checksum of how the document was cut, so that chunks of different cuts never mix."""
    index: int
    count: int
    start: int
    end: int
    source_tokens: int
    text: str
    tokens: int
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    wasted_tokens: int = 0
    signals: list[int] = field(default_factory=list)
    reason: str | None = None
    detail: str = ""
    untranslated: list[tuple[int, int, int, int]] = field(default_factory=list)
    """For each stretch on which every try failed, its start and end in the chunk's source, and then in `text`."""
    untranslated_share: float = 0
    """Their share of the document's characters."""
    fault: str | None = None
    """The fault of the first passage that failed. The next two fields are its span in the document and its output."""
    failed_span: tuple[int, int] | None = None
    last_attempt: str | None = None
    recipe: str = ""

    @property
    def as_context(self) -> str | None:
        """Return the text to show the model before the next chunk, or None if it ends in the source language."""
        return None if self.untranslated and self.untranslated[-1][3] == len(self.text) else self.text


def rejecting(entries: list[Entry]) -> Entry | None:
    """Return the entry for which a finished document is rejected, or None if it is translated."""
    return next((entry for entry in entries if entry.reason), None)


@dataclass(slots=True)
class _UnfinishedDocument:
    plans: dict[tuple[int, str], dict[int, int]] = field(default_factory=dict)
    """The places of its chunks in the journals, by plan and recipe, so that no document mixes two recipes."""
    source_tokens: int = 0
    tokens: int = 0
    failed: list[Entry] = field(default_factory=list)


class Ledger:
    """An index of a shard's journal records. It takes some twenty bytes a document, and leaves the text on disk."""

    def __init__(self, attempt: Attempt, rows: int, most_untranslated: float, recipes: Sequence[str] = ("",)) -> None:
        """Read the journals. A document with more than the share `most_untranslated` left untranslated is rejected.

        `recipes` are the run's, ending with the current one. What an earlier one failed at is tried again.
        """
        self._most_untranslated, self._first_recipe, self._recipe = most_untranslated, recipes[0], recipes[-1]
        self.translated = self.source_tokens = self.tokens = self.rejected_tokens = 0
        self.rejected: Counter[str] = Counter()
        self._first = array("q", [_NOT_DONE]) * rows
        self._counts = array("i", [0]) * rows
        self._places = array("q")
        self._unfinished: dict[int, _UnfinishedDocument] = {}
        self._journals: list[BinaryIO] = []
        self._folder = attempt.folder
        distrusted_until = max(attempt.folder.parent.glob(f"*/{_DISTRUST}"), default=Path()).parent.name
        for path in earlier_journals(attempt.folder):
            self._journals.append(journal := path.open("rb", buffering=1 << 14))
            for offset, record in scan(journal):
                entry = self._decoded(record)
                is_trusted = path.parent.name > distrusted_until and entry.recipe == self._recipe
                if is_trusted or not (entry.reason or entry.fault):
                    self._note(entry, offset)
        self.writer = JournalWriter(attempt.folder / "journal")
        self._journals.append((attempt.folder / "journal").open("rb", buffering=1 << 14))

    def close(self) -> None:
        self.writer.close()
        for journal in self._journals:
            journal.close()

    def distrust_rejects(self) -> None:
        """Have later attempts try again every chunk that has failed so far, since the engine is unsound."""
        files.replace(self._folder / _DISTRUST, b"")

    def add(self, entry: Entry) -> None:
        entry.recipe = self._recipe
        self._note(entry, self.writer.append(entry))

    def is_done(self, position: int) -> bool:
        return self._first[position] != _NOT_DONE

    def saved_contexts(self, position: int, plan: int) -> dict[int, str | None]:
        """Return the context after each chunk of an unfinished document that earlier attempts did, by chunk number."""
        places = self._unfinished[position].plans.get((plan, self._recipe), {}) if position in self._unfinished else {}
        return {index: self._read(place).as_context for index, place in places.items()}

    def entries(self, position: int) -> list[Entry]:
        """Return a finished document's chunks in order. If it is rejected, one of them has the reason."""
        assert self.is_done(position)
        first = self._first[position]
        entries = list(map(self._read, self._places[first : first + self._counts[position]]))
        self._judged(entries)
        return entries

    def _judged(self, entries: list[Entry]) -> Entry | None:
        """Give the worst chunk a reason if too much is untranslated, and return the chunk that has a reason."""
        share = math.fsum(entry.untranslated_share for entry in entries)
        if share > self._most_untranslated and not rejecting(entries):
            worst = max(entries, key=lambda entry: (entry.untranslated_share, -entry.index))
            worst.reason = worst.fault
        return rejecting(entries)

    def _read(self, place: int) -> Entry:
        journal, offset = divmod(place, 1 << _OFFSET_BITS)
        return self._decoded(read_at(self._journals[journal], offset))

    def _decoded(self, record: dict[str, Any]) -> Entry:
        entry = Entry(**record)
        entry.recipe = entry.recipe or self._first_recipe
        return entry

    def _note(self, entry: Entry, offset: int) -> None:
        """Index a record. A second record of a chunk is ignored, and so is any record of a finished document."""
        if self.is_done(entry.position):
            return
        place = (len(self._journals) - 1 << _OFFSET_BITS) + offset
        document = self._unfinished.setdefault(entry.position, _UnfinishedDocument())
        chunks = document.plans.setdefault((entry.plan, entry.recipe), {})
        if entry.index in chunks and not entry.reason:
            return
        chunks[entry.index] = place
        document.source_tokens += entry.source_tokens
        document.tokens += entry.tokens
        document.failed += [entry] if entry.reason or entry.fault else []
        self.source_tokens += entry.source_tokens
        self.tokens += entry.tokens
        if entry.reason or len(chunks) == entry.count:
            self._finish(entry, [chunks[index] for index in sorted(chunks)])

    def _finish(self, entry: Entry, places: list[int]) -> None:
        document = self._unfinished.pop(entry.position)
        self.source_tokens += entry.document_tokens - document.source_tokens
        self._first[entry.position], self._counts[entry.position] = len(self._places), len(places)
        self._places.extend(places)
        if rejection := self._judged([each for each in document.failed if each.plan == entry.plan]):
            self.rejected[str(rejection.reason)] += 1
            self.rejected_tokens += entry.document_tokens
            self.tokens -= document.tokens
        else:
            self.translated += 1
