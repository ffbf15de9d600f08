"""The prepare stage: read any format, count tokens, write bounded parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import BinaryIO

import numpy as np

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.instalments import Instalment
from kletter_hpc.stages.prepare.chosen import chosen_keys, read_draw
from kletter_hpc.stages.prepare.duplicates import TextSample
from kletter_hpc.stages.prepare.keys import text_digest
from kletter_hpc.stages.prepare.parts import BAD_ROWS, FileRead, Part, PrepareManifest, Strata, write_frame
from kletter_hpc.stages.prepare.plan import part_tokens
from kletter_hpc.stages.prepare.reading import GroupReader
from kletter_hpc.stages.prepare.stages import PREPARE, instalment_of, prepare_tasks
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal
from kletter_hpc.text.tokens import load_counter

_BATCH_SIZE = 1 << 20
_PART_SIZE = 8 << 20
_ROW_OVERHEAD = 400
_MAX_STRATA = 1_000_000


def prepare(run: RunFolder, attempt: Attempt) -> None:
    """Read one file group, and commit as parts the rows that the task's instalment takes from it."""
    instalment = instalment_of(run, PREPARE.label(run, attempt.task), prepare_tasks)
    group = prepare_tasks(run, instalment)[attempt.task]
    reader = GroupReader(run, attempt, group)
    with part_writer(run, attempt, reader.inputs) as writer:
        if instalment.choice:
            for number, row in _chosen_rows(run, instalment, group, reader):
                writer.add(row, number)
        else:
            for row, _ in reader.rows():
                writer.add(row)


def _chosen_rows(run: RunFolder, instalment: Instalment, group: str, reader: GroupReader) -> Iterator[tuple[int, Row]]:
    """Yield the chosen rows of a file group, each with its number in the whole corpus."""
    draw, place = read_draw(run, instalment), list(run.settings.prepare_tasks).index(group)
    start, end = draw.group_starts[place : place + 2]
    copies = np.zeros(end - start, np.uint32)
    for keys in chosen_keys(run, instalment, draw, start, end):
        copies[keys["row"] - start] = keys["copies"]
    if not copies.any():
        return
    deduplicates = instalment.choice and instalment.choice.deduplicate
    counts = memoryview(copies)
    # The reader comes first, so that it gets to its end, where it compares the files with their checksums.
    for (row, _), number in zip(reader.rows(map(bool, counts)), compress(range(start, end), counts), strict=True):
        row.copies = counts[number - start] if deduplicates else None
        yield number, row


@contextmanager
def part_writer(run: RunFolder, attempt: Attempt, inputs: list[FileRead]) -> Iterator[_PartWriter]:
    """Yield a writer of parts. When the block ends, commit the rows that it was given and the `inputs` read by then."""
    attempt.folder.mkdir(parents=True)
    with (path := attempt.folder / "parts.zst").open("xb") as output:
        yield (writer := _PartWriter(run.config, run.settings.rows_tokenizer, output))
        writer.finish()
    manifest = PrepareManifest(
        attempt=attempt.id,
        files=[seal(run, path)],
        inputs=inputs,
        parts=writer.parts,
        strata=writer.strata.table(),
        sampled_texts=writer.texts.table(),
    )
    commit(attempt, manifest)


class _PartWriter:
    def __init__(self, config: Config, tokenizer: Model, output: BinaryIO) -> None:
        self.parts: list[Part] = []
        self.texts = TextSample()
        self.strata = Strata()
        self._output, self._translate = output, config.translate
        self._buckets = self._translate.bucket_names
        self._counter = load_counter(tokenizer.path)
        self._part_tokens = part_tokens(config)
        self._uncounted: list[tuple[Row, int | None]] = []
        self._first_row: int | None = None
        self._tiers: defaultdict[int, list[Row]] = defaultdict(list)
        self._uncounted_size = self._size = self._rows = self._tokens = 0

    def add(self, row: Row, number: int | None = None) -> None:
        """Add a row. Where rows are skipped, `number` is its number in the whole corpus."""
        self._uncounted.append((row, number))
        self._uncounted_size += _size(row)
        if self._uncounted_size >= _BATCH_SIZE:
            self._count()

    def finish(self) -> None:
        self._count()
        self._close_part()

    def _count(self) -> None:
        counts = self._counter.count_each(["" if row.reason else row.text for row, _ in self._uncounted])
        for (row, number), tokens in zip(self._uncounted, counts, strict=True):
            if self._tokens + tokens > self._part_tokens or self._size > _PART_SIZE:
                self._close_part()
            if not self._rows:
                self._first_row = number
            if not row.reason and row.copies is None:
                self.texts.add(int.from_bytes(text_digest(row.text)[:8]), tokens)
            row.tokens, row.position = tokens, self._rows
            self._tiers[self._tier(row)].append(row)
            self._rows += 1
            self._tokens += tokens
            self._size += _size(row)
        self._uncounted, self._uncounted_size = [], 0
        if len(self.strata.counts) > _MAX_STRATA:
            raise KletterError("input.cluster_field has hundreds of thousands of values; name a field with fewer")

    def _tier(self, row: Row) -> int:
        """Count the row in its stratum, and return its tier.

        Tiers divide each length bucket at the powers of two, so that a shard ends on its shortest documents.
        """
        if row.reason:
            return BAD_ROWS
        bucket = self._translate.bucket_index(row.tokens)
        self.strata.add(row.cluster, self._buckets[bucket], row.tokens)
        return 100 * bucket + max(7, row.tokens.bit_length())

    def _close_part(self) -> None:
        if self._rows:
            frames = {tier: write_frame(self._output, rows) for tier, rows in self._tiers.items()}
            bad = Counter(row.reason for row in self._tiers[BAD_ROWS] if row.reason)
            self.parts.append(
                Part(rows=self._rows, tokens=self._tokens, bad_rows=bad, frames=frames, first_row=self._first_row)
            )
        self._tiers.clear()
        self._size = self._rows = self._tokens = 0


def _size(row: Row) -> int:
    return len(row.text) + len(row.metadata) + _ROW_OVERHEAD
