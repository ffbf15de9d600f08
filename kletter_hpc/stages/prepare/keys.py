"""Keys: a small record for each input row, from which rows are chosen without reading their text again.

A file of keys is a plain array. It is read and sorted in blocks, so that memory does not grow with the rows.
"""

import hashlib
import os
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

KEY = np.dtype(
    [
        ("hash", "<u8"),  # This and the next are 128 bits of the text's SHA-256.
        ("rest_of_hash", "<u8"),
        ("row", "<i8"),
        ("copies", "<i8"),
        ("chance", "<u8"),  # A seeded random number, which decides whether the row is in a sample.
        ("rank", "<f8"),
        ("characters", "<u4"),
        ("tokens", "<u4"),
    ]
)
Keys = NDArray[Any]

BLOCK = 1 << 16
"""The number of keys that are handled at once."""
_PIVOTS_PER_BLOCK = 256


def text_digest(text: str) -> bytes:
    """Return 16 bytes that are equal for equal texts. Among a billion texts, no two others share them by chance."""
    return hashlib.sha256(text.encode()).digest()[:16]


def read_keys(path: Path, column: str = "row", low: int = 0, high: int = 1 << 64) -> Iterator[Keys]:
    """Yield in blocks the keys with `low <= column < high`. The file must be sorted by that column."""
    with path.open("rb", buffering=0) as file:
        places = range(os.fstat(file.fileno()).st_size // KEY.itemsize)

        def value_at(place: int) -> int:
            return int(_read(file, place, place + 1)[column][0])

        first = bisect_left(places, low, key=value_at) if low > 0 else 0
        end = bisect_left(places, high, first, key=value_at) if high < 1 << 64 else len(places)
        for start in range(first, end, BLOCK):
            yield _read(file, start, min(start + BLOCK, end))


def write_keys(path: Path, blocks: Iterable[Keys]) -> None:
    with path.open("xb") as file:
        for block in blocks:
            file.write(block.tobytes())


def sorted_keys(blocks: Iterable[Keys], column: str, arrange: Callable[[Keys], Keys], scratch: Path) -> Iterator[Keys]:
    """Yield the keys in blocks that are sorted by a column, using a temporary file in the folder `scratch`.

    `arrange` sorts one block, and may merge keys that are equal in the column. Those always end up in one block.
    """
    with tempfile.TemporaryFile(dir=scratch) as spill:
        edges, samples = [0], [np.zeros(0, KEY[column])]
        for run in map(arrange, _regrouped(blocks)):
            spill.write(run.tobytes())
            edges.append(edges[-1] + len(run))
            samples.append(run[column][:: max(1, BLOCK // _PIVOTS_PER_BLOCK)].copy())
        spill.flush()
        pivots = np.sort(np.concatenate(samples))[_PIVOTS_PER_BLOCK::_PIVOTS_PER_BLOCK]
        cuts = [
            np.r_[start, start + np.searchsorted(_read(spill, start, end)[column], pivots), end]
            for start, end in pairwise(edges)
        ]
        for number in range(len(pivots) + 1 if cuts else 0):
            yield arrange(np.concatenate([_read(spill, each[number], each[number + 1]) for each in cuts]))


def by_row(keys: Keys) -> Keys:
    return keys[np.argsort(keys["row"])]


def first_copies(keys: Keys) -> Keys:
    """Return the first key of each text, with the number of its copies, sorted by hash."""
    keys = keys[np.lexsort((keys["row"], keys["rest_of_hash"], keys["hash"]))]
    is_first = np.ones(len(keys), bool)
    is_first[1:] = (keys["hash"][1:] != keys["hash"][:-1]) | (keys["rest_of_hash"][1:] != keys["rest_of_hash"][:-1])
    firsts = keys[is_first]
    firsts["copies"] = np.add.reduceat(keys["copies"], np.flatnonzero(is_first))
    return firsts


def _regrouped(blocks: Iterable[Keys]) -> Iterator[Keys]:
    """Yield the same keys in blocks of at least BLOCK, except for the last."""
    waiting, count = [], 0
    for block in blocks:
        waiting.append(block)
        if (count := count + len(block)) >= BLOCK:
            yield np.concatenate(waiting)
            waiting, count = [], 0
    if count:
        yield np.concatenate(waiting)


def _read(file: BinaryIO, first: int, end: int) -> Keys:
    return np.frombuffer(bytearray(os.pread(file.fileno(), (end - first) * KEY.itemsize, first * KEY.itemsize)), KEY)
