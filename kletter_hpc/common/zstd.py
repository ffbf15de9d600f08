"""Reading and writing zstd. A file that ends inside a frame is an error here, which zstandard's readers ignore."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from kletter_hpc.common.errors import damaged

# A few bytes of zstd can expand to 128 kB, so reading in small steps bounds memory.
_STEP_BYTES = 4096


class _Frames(io.RawIOBase):
    def __init__(self, source: BinaryIO) -> None:
        self._source = source
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=2**31)
        self._frame: zstandard.ZstdDecompressionObj | None = None
        self._input = b""
        self._output = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._output:
            data, self._input = self._input or self._source.read(_STEP_BYTES), b""
            if not data:
                if self._frame:
                    raise EOFError("the file ends inside a zstd frame")
                return 0
            self._frame = self._frame or self._decompressor.decompressobj()
            self._output = memoryview(self._frame.decompress(data))
            if self._frame.eof:
                self._input, self._frame = self._frame.unused_data, None
        size = min(len(buffer), len(self._output))
        buffer[:size], self._output = self._output[:size], self._output[size:]
        return size


def open_zstd(source: BinaryIO) -> BinaryIO:
    return io.BufferedReader(_Frames(source), 1 << 20)


def create_zstd(path: Path, level: int = 3) -> BinaryIO:
    return zstandard.open(path, "wb", zstandard.ZstdCompressor(level, write_checksum=True))


def read_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines of a committed zstd file."""
    try:
        with path.open("rb") as file:
            yield from open_zstd(file)
    except (EOFError, zstandard.ZstdError) as error:
        raise damaged(path) from error
