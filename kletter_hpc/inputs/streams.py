"""Reading xz and bzip2 to their very end. Python's readers take a padded or damaged later stream for the end."""

import io
from collections.abc import Callable
from typing import Any, BinaryIO

_STEP_BYTES = 1 << 16


class _Streams(io.RawIOBase):
    def __init__(self, source: BinaryIO, decompressor: Callable[[], Any]) -> None:
        self._source, self._new = source, decompressor
        self._stream: Any = None
        self._input = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while True:
            data = b""
            if self._stream is None or self._stream.needs_input:
                data, self._input = self._input or self._source.read(_STEP_BYTES), b""
                if not data and self._stream:
                    raise EOFError("the file ends inside a compressed stream")
                if not data:
                    return 0
            if self._stream is None:
                if not (data := data.lstrip(b"\0")):
                    continue
                self._stream = self._new()
            output = self._stream.decompress(data, len(buffer))
            if self._stream.eof:
                self._input, self._stream = self._stream.unused_data, None
            if output:
                buffer[: len(output)] = output
                return len(output)


def open_streams(source: BinaryIO, decompressor: Callable[[], Any]) -> BinaryIO:
    """Return a reader that decompresses all the concatenated streams of a file, skipping zeros between them."""
    return io.BufferedReader(_Streams(source, decompressor), 1 << 20)
