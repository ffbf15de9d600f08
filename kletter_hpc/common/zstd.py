"""Reading and writing zstd, always with a checksum, so that damage is an error and never a shorter text."""

import io
from collections.abc import Iterator
from compression import zstd
from pathlib import Path
from typing import BinaryIO, cast

from kletter_hpc.common.errors import damaged

# `zstd --long=31` writes a window of 2 GiB, which a reader refuses unless it is told otherwise.
_ANY_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}


def _with_checksum(level: int) -> dict[int, int]:
    return {zstd.CompressionParameter.compression_level: level, zstd.CompressionParameter.checksum_flag: 1}


def open_zstd(source: BinaryIO) -> BinaryIO:
    return io.BufferedReader(zstd.ZstdFile(source, options=_ANY_WINDOW), 1 << 20)


def create_zstd(path: Path, level: int = 3) -> BinaryIO:
    file = zstd.ZstdFile(path, "wb", options=_with_checksum(level))
    file.write(b"")  # This begins a frame. A file without one would have no bytes, and count as truncated.
    return cast(BinaryIO, file)


def read_lines(path: Path) -> Iterator[bytes]:
    """Yield the lines of a committed zstd file."""
    try:
        with path.open("rb") as file:
            yield from open_zstd(file)
    except (EOFError, zstd.ZstdError) as error:
        raise damaged(path) from error


def compress_frame(data: bytes) -> bytes:
    """Compress `data` quickly, as one frame of a file whose frames are read one by one."""
    return zstd.compress(data, options=_with_checksum(1))


def decompress_frame(frame: bytes, path: Path) -> bytes:
    """Decompress a frame that was read from the committed file at `path`."""
    try:
        return zstd.decompress(frame)
    except zstd.ZstdError as error:
        raise damaged(path) from error
