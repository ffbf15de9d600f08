"""The index of a run's shards, and reading their rows. A shard is the run of rows that one task translates."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, chain
from pathlib import Path

from pydantic import BaseModel, Field

from kletter_hpc.common.errors import MissingFile
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.instalments import Instalment
from kletter_hpc.stages.prepare.duplicates import CountedText, TextSample
from kletter_hpc.stages.prepare.parts import Part, PrepareManifest, Stratum, read_frame
from kletter_hpc.stages.prepare.records import Amount, skipped_rows
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files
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
    instalment: int = 0


class Index(Manifest):
    """The result of the index stage: the corpus's shards, the rows of each input file, and the strata."""

    shards: dict[str, Shard]
    file_rows: dict[str, int]
    strata: list[Stratum]
    """The strata of each instalment in turn, so that a cluster keeps its place when the run grows."""
    steps: dict[str, Amount] = Field(default={})
    """What is left of the input after each step of choosing, or nothing if the run takes every row."""
    sampled_texts: list[CountedText] = Field(default=[])

    @property
    def rows(self) -> int:
        """Return the number of input rows, skipped ones included."""
        return sum(self.file_rows.values())

    @property
    def tokens(self) -> int:
        """Return the source tokens that are to be translated."""
        return sum(shard.tokens for shard in self.shards.values())

    @property
    def skipped(self) -> dict[str, int]:
        return skipped_rows(self.steps)

    def main_clusters(self) -> set[str]:
        """Return the largest clusters. Only these get figures and a name, since a field may have endless values."""
        tokens = Counter[str]()
        for stratum in self.strata:
            tokens[stratum.cluster] += stratum.tokens
        return {cluster for cluster, _ in tokens.most_common(MAIN_CLUSTERS)}

    def file_starts(self) -> dict[str, int]:
        """Return the number of each file's first row, counted over the whole corpus."""
        return dict(zip(self.file_rows, accumulate(self.file_rows.values(), initial=0), strict=False))


def shard_name(number: int) -> str:
    return f"{number:06d}"


def index_path(run: RunFolder, instalment: int = 0) -> Path:
    return run.manifest("index", run.settings.instalments[instalment].key)


def read_index(run: RunFolder) -> Index:
    if (index := find_index(run)) is None:
        raise MissingFile(index_path(run, -1))
    return index


def find_index(run: RunFolder) -> Index | None:
    """Return the index of all instalments, or None if it is not made yet or is lost.

    While a new instalment is being prepared, the index is that of the earlier ones.
    """
    instalments, stamps = run.settings.instalments, []
    for number, instalment in enumerate(instalments):
        with suppress(FileNotFoundError):
            stamps.append((path := index_path(run, number), path.stat().st_mtime_ns, instalment.choice is not None))
    if len(stamps) == len(instalments):
        return _joined_index(tuple(stamps))
    if len(stamps) == len(instalments) - 1 > 0 and stamps[-1][0] != index_path(run, -1):
        earlier = _joined_index(tuple(stamps))
        return earlier if earlier and not _has_begun_shard(run, len(earlier.shards)) else None
    return None


def fixed_instalments(run: RunFolder) -> list[Instalment]:
    """Return the instalments of a run that has begun to translate. The latest can be replaced until it has too."""
    *earlier, _ = instalments = run.settings.instalments
    if earlier and (index := find_index(run)):
        first = sum(shard.instalment < len(earlier) for shard in index.shards.values())
        return instalments if _has_begun_shard(run, first) else earlier
    return instalments


def _has_begun_shard(run: RunFolder, first: int) -> bool:
    """Return whether any shard from the number `first` on is translated, wholly or in part."""
    names = files.names(run.work("translate"))
    if run.settings.kind != "redo":  # A redo's merged files have the numbers of its parent's shards.
        names += files.names(run.path / "translated")
    return any(int(number) >= first for name in names if (number := name.partition(".")[0]).isdigit())


@lru_cache(maxsize=4)
def _joined_index(stamps: tuple[tuple[Path, int, bool], ...]) -> Index | None:
    """Join the indexes of instalments. Each is given by its path, its time of change, and whether it skips rows."""
    joined = Index(attempt="", shards={}, file_rows={}, strata=[])
    for number, (path, _, skips_rows) in enumerate(stamps):
        if (index := Index.read_if_whole(path)) is None:
            return None
        rows_before = 0 if skips_rows else joined.rows
        for shard in index.shards.values():
            shard.first_row, shard.instalment = shard.first_row + rows_before, number
            joined.shards[shard_name(len(joined.shards))] = shard
        joined.file_rows |= index.file_rows
        joined.strata += index.strata
        joined.steps = index.steps
        joined.sampled_texts = TextSample(joined.sampled_texts + index.sampled_texts).table()
    return joined


class ShardReader:
    """A reader of a shard's rows, which holds only one frame or part in memory at a time."""

    def __init__(self, run: RunFolder, shard: Shard) -> None:
        self._rows, self._first_row = shard.rows, shard.first_row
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
        """Return the row at this position in the shard."""
        number = bisect_right(self._parts, position, key=lambda part: part[2]) - 1
        return self._cached_part(number)[position - self._parts[number][2]]

    def input_row(self, file_starts: dict[str, int], file: str, row: int) -> Row:
        """Return the shard's row that came from this place in the input."""

        def first_row(entry: tuple[Path, Part, int]) -> int:
            _, part, start = entry
            return self._first_row + start if part.first_row is None else part.first_row

        wanted = file_starts[file] + row
        rows = self._cached_part(bisect_right(self._parts, wanted, key=first_row) - 1)
        return rows[bisect_right(rows, wanted, key=lambda each: file_starts[each.file] + each.row) - 1]

    def _cached_part(self, number: int) -> list[Row]:
        """Return a part's rows. The last part is kept, so reading in order is fast."""
        if self._last[0] != number:
            self._last = number, self._part(number)
        return self._last[1]

    def _part(self, number: int) -> list[Row]:
        path, part, start = self._parts[number]
        rows = [row for tier in part.frames for row in _read(path, part, tier, start)]
        return sorted(rows, key=lambda row: row.position)


def _read(path: Path, part: Part, tier: int, start: int) -> list[Row]:
    rows = read_frame(path, part.frames[tier])
    for row in rows:
        row.position += start
    return rows
