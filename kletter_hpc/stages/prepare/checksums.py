"""The checksums of the input files as a run first read them. They are kept outside work/, to outlast a purge."""

from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.stages.prepare.parts import FileRead
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files
from kletter_hpc.store.record import Record


class _InputsRead(Record):
    inputs: list[FileRead]


def first_read(run: RunFolder, group: str) -> list[FileRead]:
    """Return the checksums of a file group, or nothing if no task has read it yet."""
    records = map(_InputsRead.read_if_whole, (_path(run, group), run.manifest("prepare", group)))
    return next((record.inputs for record in records if record), [])


def record_read(run: RunFolder, group: str, inputs: list[FileRead]) -> None:
    """Save the checksums of a group's files, and refuse them if they are not what was read the first time."""
    files.create(_path(run, group), _InputsRead(inputs=inputs).encode())
    pairs = zip(first_read(run, group), inputs, strict=False)
    refuse_changes(run, [f"{now.name} has changed" for before, now in pairs if before != now])


def refuse_changes(run: RunFolder, changes: list[str], remedy: str = "Restore it, or use a new folder.") -> None:
    """Raise an error that lists these changes to the input, if there are any."""
    if changes:
        more = f" and {len(changes) - 5} more" if len(changes) > 5 else ""
        raise KletterError(f"the input is not what {run.path} was made from: {', '.join(changes[:5])}{more}. {remedy}")


def _path(run: RunFolder, group: str) -> Path:
    return run.path / "input-checksums" / f"{group}.json"
