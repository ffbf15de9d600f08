"""Writing and reading megatron-core's IndexedDataset format, with one sequence per document."""

import struct
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.common.errors import damaged
from kletter_hpc.text.tokens import Tokenizer

_MAGIC, _HEADER = b"MMIDIDX\0\0", struct.Struct("<QBQQ")
_TYPES = {8: "<u2", 4: "<i4"}


class TokenWriter:
    """Tokenizes documents into a .bin file, ending each with the token `end`. Closing it writes the .idx file."""

    def __init__(self, stem: Path, tokenizer: Tokenizer, end: int) -> None:
        self.paths = [Path(f"{stem}.bin"), Path(f"{stem}.idx")]
        self.tokens = 0
        self._tokenizer, self._end = tokenizer, end
        self._type_code = 8 if tokenizer.size < 65500 else 4
        self._file, self._lengths = self.paths[0].open("xb"), array("i")

    def write_texts(self, texts: Sequence[str]) -> None:
        for ids in self._tokenizer.encode_each(texts):
            self._file.write(np.array([*ids, self._end], _TYPES[self._type_code]).tobytes())
            self._lengths.append(len(ids) + 1)
            self.tokens += len(ids) + 1

    def close(self) -> None:
        self._file.close()
        lengths = np.array(self._lengths, "<i4")
        offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(_TYPES[self._type_code]).itemsize
        header = _MAGIC + _HEADER.pack(1, self._type_code, len(lengths), len(lengths) + 1)
        documents = np.arange(len(lengths) + 1, dtype="<i8")
        self.paths[1].write_bytes(header + lengths.tobytes() + offsets.tobytes() + documents.tobytes())


def read_tokens(path: Path) -> tuple[NDArray[np.integer], NDArray[np.int32]]:
    """Return the memory-mapped tokens of a .bin file, which must not be empty, and the length of each document."""
    with path.with_suffix(".idx").open("rb") as index:
        _, type_code, count, _ = _HEADER.unpack(index.read(len(_MAGIC) + _HEADER.size)[len(_MAGIC) :])
        lengths = np.frombuffer(index.read(4 * count), "<i4")
    tokens = np.memmap(path, _TYPES[type_code], "r")
    if len(tokens) != lengths.sum():
        raise damaged(path)
    return tokens, lengths
