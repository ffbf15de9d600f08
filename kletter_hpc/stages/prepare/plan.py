"""Dividing the input files among prepare tasks, and noticing when the files have changed."""

import contextlib
import logging
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint, sha256
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile, discover
from kletter_hpc.stages.prepare.parts import FileRead
from kletter_hpc.stages.prepare.shards import find_index, index_path
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files
from kletter_hpc.store.record import Record

log = logging.getLogger(__name__)

_TASK_BYTES = 1 << 30
_TASK_FILES = 2000


def part_tokens(config: Config) -> int:
    """Return the token limit of a part, which is small enough to make even shards and to fit in memory."""
    return max(1, min(config.translate.shard_tokens // 64, 1_000_000))


def plan_tasks(config: Config, inputs: list[InputFile], tokenizer: str) -> dict[str, list[InputFile]]:
    """Group the files into tasks. A task's name is a fingerprint of its files and settings, and changes with them."""
    groups: list[list[InputFile]] = [[]]
    size = 0
    for file in inputs:
        if groups[-1] and (size + file.size > _TASK_BYTES or len(groups[-1]) == _TASK_FILES):
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    fields = config.input.model_dump(exclude={"paths", "detokenizer"})
    settings = (fields, tokenizer, config.translate.bucket_edges, part_tokens(config))
    return {fingerprint(settings, [(f.name, f.size) for f in group]): group for group in groups}


def find_input(run: RunFolder, config: Config) -> tuple[Path, list[InputFile]]:
    """Return the input's common folder and its files. If files are gone but were prepared, the run keeps its list."""
    if not run.exists or config.input.paths != run.config.input.paths:
        return discover(config, config.input.paths)
    if not (index := find_index(run)) and not run.settings.prepare_tasks.keys() <= run.committed("prepare"):
        return discover(config, config.input.paths)
    root, known = run.settings.input_root, [file for group in run.settings.prepare_tasks.values() for file in group]
    gone = {file.name for file in known if not (root / file.name).exists()}
    if len(gone) < len(known):
        found_root, found = discover(config, config.input.paths)
        rest_unchanged = {found_root / file.name for file in found} == {
            root / file.name for file in known if file.name not in gone
        }
        # Before translate has ended, one missing file may mean that the user wants it left out.
        if not gone or not rest_unchanged or not index or not index.shards.keys() <= run.committed("translate"):
            return found_root, found
    else:
        with contextlib.suppress(KletterError):
            return discover(config, config.input.paths)  # The input has moved.
    log.warning("%d input files, such as %s, are gone. The run goes on from its prepared rows", len(gone), min(gone))
    return root, known


def refuse_changed_input(run: RunFolder, root: Path, inputs: list[InputFile], translating: bool) -> None:
    """Refuse changed input files. They may be mended, added or dropped until the index is made."""
    now = {file.name: file for file in inputs}
    indexed = translating or index_path(run).exists()
    changes = []
    for task, planned in run.settings.prepare_tasks.items():
        touched = set()
        for before in planned:
            file = now.pop(before.name, None)
            if file and file.size == before.size:
                if file.mtime_ns != before.mtime_ns:
                    touched.add(file.name)
            elif indexed:
                changes.append(f"{before.name} {'has changed' if file else 'is gone'}")
        for read in first_read(run, task) if touched else ():
            if read.name in touched and sha256(root / read.name) != read.sha256:
                changes.append(f"{read.name} has changed")
    changes += [f"{name} is new" for name in now if indexed]
    _refuse(run, changes)


class _InputsRead(Record):
    inputs: list[FileRead]


def first_read(run: RunFolder, task: str) -> list[FileRead]:
    """Return the checksums of a task's files as it first read them. They are kept outside work/, to outlast a purge."""
    records = map(_InputsRead.read_if_whole, (_checksums_path(run, task), run.manifest("prepare", task)))
    return next((record.inputs for record in records if record), [])


def record_read(run: RunFolder, task: str, inputs: list[FileRead]) -> None:
    """Save the checksums of a task's files, and refuse them if they are not what it read the first time."""
    files.create(_checksums_path(run, task), _InputsRead(inputs=inputs).encode())
    pairs = zip(first_read(run, task), inputs, strict=False)
    _refuse(run, [f"{now.name} has changed" for before, now in pairs if before != now])


def _checksums_path(run: RunFolder, task: str) -> Path:
    return run.path / "input-checksums" / f"{task}.json"


def _refuse(run: RunFolder, changes: list[str]) -> None:
    if changes:
        more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise KletterError(
            f"the input is not what {run.path} was made from: {', '.join(changes[:5])}{more}. "
            "Restore it, or use a new folder."
        )
