"""The teacher's scores of a shard's translations, by a key that follows from each translation and its origin."""

import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.zstd import compress_frame, decompress_frame
from kletter_hpc.stages.translate.records import Translated

SCORES = "scores.zst"
_ROW = np.dtype([("key", "<u8"), ("mean", "<f8"), ("worst", "<f8")])
_PACKED_ROW = struct.Struct("<Qdd")


def key_of(record: Translated) -> int:
    return hash64(record.origin.file, record.origin.row, record.text)


class TeacherScores:
    """A table of scores, which takes 24 bytes for each document."""

    def __init__(self, paths: Iterable[Path] = (), rows: Iterable[tuple[int, float, float]] = ()) -> None:
        """Join the tables in these files with further rows. Each row is a key, a mean and a worst window's score."""
        packed = bytearray()
        for path in paths:
            packed += decompress_frame(path.read_bytes(), path)
        for key, mean, worst in rows:
            packed += _PACKED_ROW.pack(key, round(mean, 6), round(worst, 6))
        table = np.frombuffer(packed, _ROW)
        self._keys, places = np.unique(table["key"], return_index=True)
        self._table = table[places]

    def get(self, key: int) -> tuple[float, float] | None:
        """Return the mean and the worst window's score of the translation with this key, if it has been scored."""
        place = self._keys.searchsorted(np.uint64(key))
        if place == len(self._keys) or self._keys.item(place) != key:
            return None
        return self._table["mean"].item(place), self._table["worst"].item(place)

    def rows(self) -> Iterable[tuple[int, float, float]]:
        return _PACKED_ROW.iter_unpack(self._table.tobytes())

    def encode(self) -> bytes:
        return compress_frame(self._table.tobytes())
