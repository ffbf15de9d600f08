"""Reading the files of one file group, for the scan or the prepare stage."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.inputs.criteria import ChoosingParser, Criteria
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.files import read_rows
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.checksums import record_read
from kletter_hpc.stages.prepare.parts import FileRead
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.text.tokens import load_tokenizer


class GroupReader:
    """A reader that reports its progress, and refuses files that are not what the run has read before."""

    def __init__(self, run: RunFolder, attempt: Attempt, group: str, for_scan: bool = False) -> None:
        """Set up the reader. A scan needs the rows' ranks, and does without their metadata."""
        self._for_scan, rank_by = for_scan, run.settings.ranking.rank_by if for_scan else None
        self._run, self._attempt, self._group = run, attempt, group
        self.criteria = Criteria("input", run.config.input.where, rank_by)
        self.inputs: list[FileRead] = []

    def rows(self, only: Iterator[bool] | None = None) -> Iterator[tuple[Row, float]]:
        """Yield each row with its rank. If `only` is given, it says of each row of the group whether to read it."""
        settings, config, beat = self._run.settings, self._run.config.input, self._attempt.beat
        planned = settings.prepare_tasks[self._group]
        beat.units = sum(file.size for file in planned)
        detokenizer = cache(lambda: load_tokenizer(settings.detokenizer()))
        for file in planned:
            source, done = settings.input_root / file.name, beat.units_done
            reader = FileReader(source, config.max_row_mb << 20, only)
            parser = ChoosingParser(config, source, file.name, detokenizer, self.criteria, self._for_scan)
            # Whether the file as a whole is usable cannot be told from some of its rows, and the scan has seen all.
            rows = (parser.parse(reader.number, fields) for fields in reader) if only else read_rows(reader, parser)
            reported = 0
            for row in rows:
                yield row, parser.rank
                if reader.bytes_read > reported:
                    reported = reader.bytes_read
                    beat.units_done = done + reported
                    self._attempt.check_stop()
            _refuse_if_changed(source, file)
            beat.units_done = done + file.size
            self.inputs.append(FileRead(name=file.name, rows=reader.rows, sha256=reader.sha256))
        record_read(self._run, self._group, self.inputs)


def _refuse_if_changed(path: Path, planned: InputFile) -> None:
    status = path.stat()
    if (status.st_size, status.st_mtime_ns) != (planned.size, planned.mtime_ns):
        raise KletterError(f"{path} changed after the run began; run again once the file is fully written")
