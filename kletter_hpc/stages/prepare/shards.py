"""The index of a run's shards, and reading their rows. A shard is the run of rows that one task translates."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path

from pydantic import BaseModel

from kletter_hpc.common.errors import MissingFile
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.parts import Part, PrepareManifest, Stratum, read_frame
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.commit import Manifest

MAIN_CLUSTERS = 500


class Shard(BaseModel):
    first_row: int
    """The number of the shard's first row, counted over the whole corpus."""
    rows: int
    tokens: int
    bad_rows: dict[str, int]
    parts: dict[str, tuple[int, int]]
    """The shard's parts from each prepare task, as the number of the first and of the one after the last."""


class Index(Manifest):
    """The result of the index stage: the corpus's shards, the rows of each input file, and the strata."""

    shards: dict[str, Shard]
    file_rows: dict[str, int]
    strata: list[Stratum]

    def main_clusters(self) -> set[str]:
        """Return the largest clusters. Only these get figures and a name, since a field may have endless values."""
        tokens = Counter[str]()
        for stratum in self.strata:
            tokens[stratum.cluster] += stratum.tokens
        return {cluster for cluster, _ in tokens.most_common(MAIN_CLUSTERS)}

    def file_starts(self) -> dict[str, int]:
        """Return the number of each file's first row, counted over the whole corpus."""
        return dict(zip(self.file_rows, accumulate(self.file_rows.values(), initial=0), strict=False))


def index_path(run: RunFolder) -> Path:
    return run.manifest("index", run.settings.corpus_key)


def read_index(run: RunFolder) -> Index:
    if (index := find_index(run)) is None:
        raise MissingFile(index_path(run))
    return index


def find_index(run: RunFolder) -> Index | None:
    """Return the index, or None if it is not made yet."""
    try:
        return _cached_index(path := index_path(run), path.stat().st_mtime_ns)
    except FileNotFoundError:
        return None


@lru_cache(maxsize=2)
def _cached_index(path: Path, _mtime: int) -> Index | None:
    return Index.read_if_whole(path)


class ShardReader:
    """A reader of a shard's rows, which holds only one frame or part in memory at a time."""

    def __init__(self, run: RunFolder, shard: Shard) -> None:
        self._rows = shard.rows
        self._parts: list[tuple[Path, Part, int]] = []
        self._last: tuple[int, list[Row]] = -1, []
        start = 0
        for task, (first, end) in shard.parts.items():
            manifest = PrepareManifest.read(run.manifest("prepare", task))
            path = manifest.file(run, "parts.zst")
            for part in manifest.parts[first:end]:
                self._parts.append((path, part, start))
                start += part.rows

    def longest_first(self) -> Iterator[Row]:
        for tier in sorted({tier for _, part, _ in self._parts for tier in part.frames}, reverse=True):
            for path, part, start in self._parts:
                if tier in part.frames:
                    yield from sorted(_read(path, part, tier, start), key=lambda row: -row.tokens)

    def in_order(self) -> Iterator[Row]:
        return chain.from_iterable(map(self._part, range(len(self._parts))))

    def sample(self, count: int) -> list[Row]:
        return [self.row(position) for position in sorted(random.sample(range(self._rows), min(count, self._rows)))]

    def row(self, position: int) -> Row:
        """Return the row at this position in the shard. The last part is cached, so reading in order is fast."""
        number = bisect_right(self._parts, position, key=lambda part: part[2]) - 1
        if self._last[0] != number:
            self._last = number, self._part(number)
        return self._last[1][position - self._parts[number][2]]

    def _part(self, number: int) -> list[Row]:
        path, part, start = self._parts[number]
        rows = [row for tier in part.frames for row in _read(path, part, tier, start)]
        return sorted(rows, key=lambda row: row.position)


def _read(path: Path, part: Part, tier: int, start: int) -> list[Row]:
    rows = read_frame(path, part.frames[tier])
    for row in rows:
        row.position += start
    return rows
