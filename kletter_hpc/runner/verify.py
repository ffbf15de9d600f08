"""Proving that every input row is in exactly one place, and that every published file is whole."""

import heapq
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic_core import from_json

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import sha256
from kletter_hpc.stages.prepare.shards import Index, Shard, read_index
from kletter_hpc.store import files
from kletter_hpc.store.commit import Manifest, StoredFile, read_lines, withdraw
from kletter_hpc.store.folder import RunFolder


@dataclass
class Verification:
    rows: int = 0
    translated: int = 0
    rejected: int = 0
    problems: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)
    """Shards that are not translated yet."""

    @property
    def ok(self) -> bool:
        return not self.problems and not self.unfinished


def verify_outputs(run: RunFolder, repair: bool = False) -> Verification:
    """With `repair`, a damaged task loses its commit, so that the next run does it again."""
    if run.settings.kind not in ("run", "redo"):
        raise run.wrong_kind()
    if (index := read_index(run.corpus)) is None:
        raise KletterError(f"{run.path} has no shards yet; `kletter run` or `kletter submit` makes them")
    result = Verification(rows=sum(index.file_rows.values()))
    expected = _Origins(index)
    known: set[Path] = set()
    committed = run.committed(run.shard_stage)
    result.unfinished = [name for name in index.shards if name not in committed]
    for stage in sorted(files.names(run.path / "work")):
        for task in sorted(run.committed(stage)):
            try:
                manifest = Manifest.read(run.manifest(stage, task))
                known.update(run.path / file.published for file in manifest.files if file.published)
                for file in manifest.files:
                    _check_file(run, file, repair)
                if stage == run.shard_stage:
                    _check_rows(run, manifest, expected.of(index.shards[task]), result)
            except KletterError as problem:
                result.problems.append(f"{stage} {task}: {problem}")
                if repair:
                    _withdraw(run, stage, task)
    published = (path for name in ("translated", "rejected") for path in (run.path / name).rglob("*.jsonl.zst"))
    result.problems += [f"{path} belongs to no committed shard; remove it" for path in sorted(set(published) - known)]
    if run.settings.kind == "redo":
        remedy = "; repair the run that was redone, and redo it into a new folder"
        result.problems += [f"its parent's {problem}{remedy}" for problem in verify_outputs(run.parent).problems]
    return result


class _Origins:
    def __init__(self, index: Index) -> None:
        starts = index.file_starts()
        self._names, self._starts = list(starts), list(starts.values())

    def of(self, shard: Shard) -> Iterator[tuple[str, int]]:
        for position in range(shard.first_row, shard.first_row + shard.rows):
            file = bisect_right(self._starts, position) - 1
            yield self._names[file], position - self._starts[file]


def _check_file(run: RunFolder, file: StoredFile, repair: bool) -> None:
    original, final = run.path / file.path, run.path / (file.published or file.path)
    if not original.exists() or sha256(original) != file.sha256:
        raise KletterError(f"{final if original.exists() else original} is not what was committed")
    if final.exists() and (final.samefile(original) or sha256(final) == file.sha256):
        return
    if not repair:
        raise KletterError(f"{final} {'is not what was committed' if final.exists() else 'is missing'}")
    final.unlink(missing_ok=True)
    files.link(original, final)


def _check_rows(run: RunFolder, manifest: Manifest, expected: Iterator[tuple[str, int]], result: Verification) -> None:
    streams = [_read_origins(run.path / file.published) for file in manifest.files if file.published]
    for file, row, translated in heapq.merge(*streams):
        if (file, row) != (wanted := next(expected, None)):
            raise KletterError(f"row {row} of {file} stands where {wanted or 'no row'} should")
        result.translated += translated
        result.rejected += not translated
    if missing := next(expected, None):
        raise KletterError(f"row {missing[1]} of {missing[0]} is in neither translated/ nor rejected/")


def _read_origins(path: Path) -> Iterator[tuple[str, int, bool]]:
    translated = path.parent.name == "translated"
    for record in map(from_json, read_lines(path)):
        yield record["origin"]["file"], record["origin"]["row"], translated


def _withdraw(run: RunFolder, stage: str, task: str) -> None:
    if stage == run.shard_stage:  # its manifest may be what is damaged
        for folder in ("translated", "rejected"):
            (run.path / folder / f"{task}.jsonl.zst").unlink(missing_ok=True)
    withdraw(run, stage, task)
