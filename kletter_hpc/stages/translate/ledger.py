"""The ledger: the record of which chunks of a shard are translated, built from the journals of all its attempts."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.journal import JournalWriter, earlier_journals, read_at, scan

_OFFSET_BITS = 44
_NOT_DONE = -1
_DISTRUST = "distrust-journal"


@dataclass(slots=True)
class Entry:
    """A journal record: a translated chunk or, with a reason, the rejection of its document."""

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


@dataclass(slots=True)
class _UnfinishedDocument:
    plans: dict[int, dict[int, int]] = field(default_factory=dict)
    source_tokens: int = 0
    tokens: int = 0


class Ledger:
    """An index of a shard's journal records. It takes some twenty bytes a document, and leaves the text on disk."""

    def __init__(self, attempt: Attempt, rows: int) -> None:
        self.translated = self.source_tokens = self.tokens = self.rejected_tokens = 0
        self.rejected: Counter[str] = Counter()
        self._first = array("q", [_NOT_DONE]) * rows
        self._places = array("q")
        self._unfinished: dict[int, _UnfinishedDocument] = {}
        self._journals: list[BinaryIO] = []
        self._folder = attempt.folder
        distrusted_until = max(attempt.folder.parent.glob(f"*/{_DISTRUST}"), default=Path()).parent.name
        for path in earlier_journals(attempt.folder):
            self._journals.append(journal := path.open("rb", buffering=1 << 14))
            for offset, record in scan(journal):
                if not record["reason"] or path.parent.name > distrusted_until:
                    self._note(Entry(**record), offset)
        self.writer = JournalWriter(attempt.folder / "journal")
        self._journals.append((attempt.folder / "journal").open("rb", buffering=1 << 14))

    def close(self) -> None:
        self.writer.close()
        for journal in self._journals:
            journal.close()

    def distrust_rejects(self) -> None:
        """Have later attempts try again every document that has been rejected so far, since the engine is unsound."""
        files.replace(self._folder / _DISTRUST, b"")

    def add(self, entry: Entry) -> None:
        self._note(entry, self.writer.append(entry))

    def is_done(self, position: int) -> bool:
        return self._first[position] != _NOT_DONE

    def saved_texts(self, position: int, plan: int) -> dict[int, str]:
        """Return the chunks of an unfinished document that earlier attempts translated, by chunk number."""
        places = self._unfinished[position].plans.get(plan, {}) if position in self._unfinished else {}
        return {index: self._read(place).text for index, place in places.items()}

    def entries(self, position: int) -> list[Entry]:
        """Return a finished document's chunks in order, or its rejection."""
        assert self.is_done(position)
        first = self._first[position]
        entry = self._read(self._places[first])
        rest = () if entry.reason else self._places[first + 1 : first + entry.count]
        return [entry, *map(self._read, rest)]

    def _read(self, place: int) -> Entry:
        journal, offset = divmod(place, 1 << _OFFSET_BITS)
        return Entry(**read_at(self._journals[journal], offset))

    def _note(self, entry: Entry, offset: int) -> None:
        """Index a record. A second record of a chunk is ignored, and so is any record of a finished document."""
        if self.is_done(entry.position):
            return
        place = (len(self._journals) - 1 << _OFFSET_BITS) + offset
        document = self._unfinished.setdefault(entry.position, _UnfinishedDocument())
        chunks = document.plans.setdefault(entry.plan, {})
        if entry.reason:
            self.rejected[entry.reason] += 1
            self.rejected_tokens += entry.document_tokens
            self.tokens -= document.tokens
            self._finish(entry, [place])
        elif entry.index not in chunks:
            chunks[entry.index] = place
            document.source_tokens += entry.source_tokens
            document.tokens += entry.tokens
            self.source_tokens += entry.source_tokens
            self.tokens += entry.tokens
            if len(chunks) == entry.count:
                self.translated += 1
                self._finish(entry, [chunks[index] for index in range(entry.count)])

    def _finish(self, entry: Entry, places: list[int]) -> None:
        self.source_tokens += entry.document_tokens - self._unfinished.pop(entry.position).source_tokens
        self._first[entry.position] = len(self._places)
        self._places.extend(places)
