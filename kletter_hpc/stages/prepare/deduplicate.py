"""The deduplicate stage. Each task finds the first copy of every text whose hash lies in its range."""

from collections.abc import Iterator

from kletter_hpc.stages.prepare.keys import Keys, by_row, first_copies, read_keys, sorted_keys, write_keys
from kletter_hpc.stages.prepare.records import KEYS
from kletter_hpc.stages.prepare.stages import DEDUPLICATE, SCAN, deduplicate_tasks, instalment_of, scan_tasks
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal


def deduplicate(run: RunFolder, attempt: Attempt) -> None:
    """Commit the keys of the first copies, sorted by their rows, which now count over the whole corpus."""
    instalment = instalment_of(run, DEDUPLICATE.label(run, attempt.task), deduplicate_tasks)
    tasks, scans, results = deduplicate_tasks(run, instalment), scan_tasks(run, instalment), SCAN.results(run)
    low, high = ((number << 64) // len(tasks) for number in (tasks.index(attempt.task), tasks.index(attempt.task) + 1))
    attempt.beat.units = len(scans)

    def in_range() -> Iterator[Keys]:
        rows_before = 0
        for scan in (results.get(name) or SCAN.result(run, name) for name in scans):
            for keys in read_keys(scan.file(run, KEYS), "hash", low, high):
                attempt.check_stop()
                keys["row"] += rows_before
                yield keys
            rows_before += scan.input.rows
            attempt.beat.units_done += 1

    attempt.folder.mkdir(parents=True)
    firsts = sorted_keys(in_range(), "hash", first_copies, attempt.folder)
    write_keys(attempt.folder / KEYS, sorted_keys(firsts, "row", by_row, attempt.folder))
    commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, attempt.folder / KEYS)]))
