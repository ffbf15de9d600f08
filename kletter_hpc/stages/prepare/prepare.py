"""The prepare stage: read any format, count tokens, write bounded parts."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from kletter_hpc.common.errors import KletterError
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.files import read_rows
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.parts import BAD_ROWS, FileRead, Part, PrepareManifest, Strata, write_frame
from kletter_hpc.stages.prepare.plan import part_tokens, record_read
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_BATCH_SIZE = 1 << 20
_PART_SIZE = 8 << 20
_ROW_OVERHEAD = 400
_MAX_STRATA = 1_000_000


def prepare(run: RunFolder, attempt: Attempt) -> None:
    """Read one task's input files, and commit their rows as parts."""
    settings, config = run.settings, run.config
    planned = settings.prepare_tasks[PREPARE.label(run, attempt.task)]
    attempt.beat.units = sum(file.size for file in planned)
    detokenizer = cache(lambda: load_tokenizer(settings.detokenizer()))
    with part_writer(run, attempt) as writer:
        for file in planned:
            source = settings.input_root / file.name
            reader = FileReader(source, config.input.max_row_mb << 20)
            done, rows = attempt.beat.units_done, 0
            for row in read_rows(reader, config.input, file.name, detokenizer):
                rows += 1
                if writer.add(row):
                    attempt.beat.units_done = done + reader.bytes_read
                    attempt.check_stop()
            _refuse_if_changed(source, file)
            attempt.beat.units_done = done + file.size
            writer.inputs.append(FileRead(name=file.name, rows=rows, sha256=reader.sha256))
        record_read(run, attempt.task, writer.inputs)


@contextmanager
def part_writer(run: RunFolder, attempt: Attempt) -> Iterator[_PartWriter]:
    """Yield a writer of parts, and commit the rows that it was given when the block ends."""
    attempt.folder.mkdir(parents=True)
    with (path := attempt.folder / "parts.zst").open("xb") as output:
        yield (writer := _PartWriter(run.settings, output))
        writer.finish()
    stored, strata = [seal(run, path)], writer.strata.table()
    manifest = PrepareManifest(
        attempt=attempt.id, files=stored, inputs=writer.inputs, parts=writer.parts, strata=strata
    )
    commit(attempt, manifest)


def _refuse_if_changed(path: Path, planned: InputFile) -> None:
    status = path.stat()
    if (status.st_size, status.st_mtime_ns) != (planned.size, planned.mtime_ns):
        raise KletterError(f"{path} changed after the run began; run again once the file is fully written")


class _PartWriter:
    def __init__(self, settings: RunSettings, output: BinaryIO) -> None:
        self.parts: list[Part] = []
        self.inputs: list[FileRead] = []
        self.strata = Strata()
        self._output, self._translate = output, settings.config.translate
        self._buckets = self._translate.bucket_names
        self._counter = load_counter(settings.models["engine.tokenizer"].path)
        self._part_tokens = part_tokens(settings.config)
        self._uncounted: list[Row] = []
        self._tiers: defaultdict[int, list[Row]] = defaultdict(list)
        self._uncounted_size = self._size = self._rows = self._tokens = 0

    def add(self, row: Row) -> bool:
        """Add a row, and return whether it completed a batch, whose tokens have then been counted."""
        self._uncounted.append(row)
        self._uncounted_size += _size(row)
        if self._uncounted_size < _BATCH_SIZE:
            return False
        self._count()
        return True

    def finish(self) -> None:
        self._count()
        self._close_part()

    def _count(self) -> None:
        counts = self._counter.count_each(["" if row.reason else row.text for row in self._uncounted])
        for row, tokens in zip(self._uncounted, counts, strict=True):
            if self._tokens + tokens > self._part_tokens or self._size > _PART_SIZE:
                self._close_part()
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
            self.parts.append(Part(rows=self._rows, tokens=self._tokens, bad_rows=bad, frames=frames))
        self._tiers.clear()
        self._size = self._rows = self._tokens = 0


def _size(row: Row) -> int:
    return len(row.text) + len(row.metadata) + _ROW_OVERHEAD
