"""Reading the rows of one input file, whatever its format."""

import bz2
import codecs
import contextlib
import gzip
import hashlib
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from pydantic_core import from_json

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import sha256
from kletter_hpc.common.zstd import open_zstd
from kletter_hpc.inputs.streams import open_streams

FORMATS = ".jsonl, .ndjson or .json (plain, .gz, .zst, .zstd, .bz2, .xz) or .parquet files"
COMPRESSIONS: dict[str, Callable[[BinaryIO], Any]] = {
    ".gz": gzip.open,
    ".zst": open_zstd,
    ".zstd": open_zstd,
    ".bz2": partial(open_streams, decompressor=bz2.BZ2Decompressor),
    ".xz": partial(open_streams, decompressor=lzma.LZMADecompressor),
}
_PARQUET = (".parquet", ".pq")
_NOT_JSON = (".tar", ".txt", ".csv", ".tsv", ".md", ".log", ".html", ".xml", ".warc", ".wet", ".arrow")
EXCERPT = 1000
# The JSON parser stops at 200 levels, and an output record nests its source's fields a few levels deeper.
_DEEPEST = 190
_CONTAINERS = {dict, list}


class BadRow(NamedTuple):
    """A row that cannot be used: the kind of problem, an explanation, and what could be read of the row."""

    reason: str
    detail: str
    source: str


def is_readable(path: Path) -> bool:
    """Return whether a file's suffix names a supported format."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSIONS:
        return Path(path.stem).suffix.lower() not in _NOT_JSON
    return suffix in (".jsonl", ".ndjson", ".json", *_PARQUET)


class FileReader:
    """Yields each row as a dict, or as a BadRow. A damaged file is an error."""

    def __init__(self, path: Path, max_row_bytes: int, only: Iterator[bool] | None = None) -> None:
        """Open nothing yet. If `only` is given, it says of each row whether to yield it. The others are not parsed."""
        self.path, self._max_row_bytes, self._only = path, max_row_bytes, only
        self.number = self.rows = 0
        """The number of the row that was yielded last, and the count of the rows so far."""
        self.sha256 = ""
        """The file's hash, which is set once the last row has been read."""
        self.bytes_read = 0

    def __iter__(self) -> Iterator[dict[str, Any] | BadRow]:
        try:
            yield from self._parquet() if self.path.suffix.lower() in _PARQUET else self._jsonl()
        except (EOFError, OSError, ValueError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if isinstance(error, OSError) and error.strerror:
                raise KletterError(f"cannot read {self.path}: {error.strerror}") from None
            raise KletterError(
                f"{self.path} is truncated or damaged, or not what its suffix says ({error}); repair it and run again"
            ) from None

    def _next_is_wanted(self) -> bool:
        self.number, self.rows = self.rows, self.rows + 1
        return self._only is None or next(self._only, False)

    def _parquet(self) -> Iterator[dict[str, Any] | BadRow]:
        from kletter_hpc.inputs.parquet import read_batches, rows_at

        size = self.path.stat().st_size
        for share, batch in read_batches(self.path):
            self.bytes_read, first = int(share * size), self.rows
            places = [place for place in range(len(batch)) if self._next_is_wanted()]
            for place, row in zip(places, rows_at(batch, places), strict=True):
                self.number = first + place
                yield BadRow("invalid_value", str(row), "") if isinstance(row, Exception) else row
        self.sha256 = sha256(self.path)

    def _jsonl(self) -> Iterator[dict[str, Any] | BadRow]:
        with self.path.open("rb", buffering=0) as file:
            hashed = _Hashing(file)
            stream: BinaryIO = io.BufferedReader(hashed, 1 << 20)
            if decompress := COMPRESSIONS.get(self.path.suffix.lower()):
                if not self.path.stat().st_size:
                    raise EOFError("even an empty compressed file has a header")
                stream = decompress(stream)
            while line := stream.readline(self._max_row_bytes + 1):
                self.bytes_read = hashed.size
                if len(line) > self._max_row_bytes:
                    if self._next_is_wanted():
                        yield too_large(line[:EXCERPT].decode(errors="replace"))
                    while line and not line.endswith(b"\n"):
                        line = stream.readline(1 << 20)
                elif (line := line.removeprefix(codecs.BOM_UTF8).strip()) and self._next_is_wanted():
                    yield _shallow(line, _parse(line))
            while hashed.read(1 << 20):  # A decompressor may leave padding unread, which the hash must include.
                pass
            self.sha256 = hashed.digest.hexdigest()


def too_large(start: str) -> BadRow:
    """Return the BadRow for a row that exceeds input.max_row_mb and begins with `start`."""
    return BadRow("too_large", "the row is larger than input.max_row_mb; only its start is kept here", start)


def _shallow(line: bytes, row: dict[str, Any] | BadRow) -> dict[str, Any] | BadRow:
    """Return the row as it is, or a BadRow if it is nested too deeply."""
    if isinstance(row, BadRow):
        return row
    values: list[Any] = list(row.values())
    for _ in range(_DEEPEST):
        if _CONTAINERS.isdisjoint(map(type, values)):
            return row
        containers = (value for value in values if type(value) in _CONTAINERS)
        values = list(chain.from_iterable(each.values() if type(each) is dict else each for each in containers))
    return BadRow("malformed_json", f"it is nested more than {_DEEPEST} levels deep", line.decode())


def _parse(line: bytes) -> dict[str, Any] | BadRow:
    try:
        row = from_json(line, cache_strings="keys")  # Unlike orjson, this parser keeps integers beyond 64 bits.
    except ValueError as error:
        try:
            source = line.decode()
        except UnicodeDecodeError as bad_byte:
            return BadRow("invalid_utf8", str(bad_byte), line.decode(errors="backslashreplace"))
        # Only json accepts a lone surrogate, as in a title that was cut inside an emoji.
        if "hex escape" in str(error):
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(row := json.loads(source), dict):
                    return row
        return BadRow("malformed_json", str(error).replace(" at line 1 column", " at column"), source)
    return row if isinstance(row, dict) else BadRow("not_an_object", "the line is not a JSON object", line.decode())


class _Hashing(io.RawIOBase):
    """Wraps a file, and hashes and counts the bytes that are read from it."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self.digest, self.size = file, hashlib.sha256(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self.digest.update(buffer[:size])
        self.size += size
        return size
