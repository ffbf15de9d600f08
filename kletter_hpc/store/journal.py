"""Journals: append-only files in which an attempt saves its progress, so that the next attempt can resume.

Each line is one record: its CRC-32 in hex, a space, and JSON.
"""

import os
import threading
import zlib
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from kletter_hpc.common.errors import KletterError
from kletter_hpc.store import files


class JournalWriter:
    """A writer of a new journal. `append` never waits for the disk; `flush` does, and may run in another thread."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("xb", buffering=0)
        for folder in path.parents[:2]:
            files.sync(folder)
        self._pending: deque[bytes] = deque()
        self._unwritten = b""
        self._size = 0
        self._flushing = threading.Lock()

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def append(self, record: object) -> int:
        """Queue a record for the next flush, and return the offset that it will have in the file."""
        payload = orjson.dumps(record)
        line = b"%08x %b\n" % (zlib.crc32(payload), payload)
        self._pending.append(line)
        self._size += len(line)
        return self._size - len(line)

    def flush(self) -> None:
        with self._flushing:
            if not self._pending and not self._unwritten:
                return
            # What a full disk did not take is kept, so that a second flush fails too instead of seeming to succeed.
            self._unwritten += b"".join([self._pending.popleft() for _ in range(len(self._pending))])
            while self._unwritten:
                self._unwritten = self._unwritten[self._file.write(self._unwritten) :]
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._flushing:
            self._file.close()


def scan(file: BinaryIO) -> Iterator[tuple[int, Any]]:
    """Yield each intact record with its offset. Torn or corrupted lines are skipped."""
    offset = 0
    for line in file:
        if _is_intact(line):
            yield offset, orjson.loads(line[9:])
        offset += len(line)


def earlier_journals(attempt_folder: Path) -> list[Path]:
    """Return the journals of the task's attempts so far, oldest first."""
    journals = (attempt_folder.parent / name / "journal" for name in files.names(attempt_folder.parent))
    return [journal for journal in journals if journal.exists()]


def earlier_records(attempt_folder: Path) -> Iterator[tuple[int, Any]]:
    for journal in earlier_journals(attempt_folder):
        with journal.open("rb") as file:
            yield from scan(file)


def read_at(file: BinaryIO, offset: int) -> Any:
    """Return the record that begins at this offset."""
    file.seek(offset)
    line = file.readline()
    if not _is_intact(line):
        raise KletterError(f"{file.name} was damaged on disk; run again to translate the damaged part anew")
    return orjson.loads(line[9:])


def _is_intact(line: bytes) -> bool:
    return len(line) > 10 and line.endswith(b"\n") and line[:9] == b"%08x " % zlib.crc32(line[9:-1])
