"""Committing a task: recording its finished files in a manifest, and publishing them under their final names.

If several attempts finish the same task, the first to create the manifest wins, and only its files are published.
"""

import contextlib
import os
import shutil
from pathlib import Path

from pydantic import BaseModel, Field

from kletter_hpc.common.errors import MissingFile, damaged
from kletter_hpc.common.hashing import sha256
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt, new_attempt_id
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record


class StoredFile(BaseModel):
    """A committed file. Its paths are relative to the folder, so that the folder can move."""

    path: str
    size: int
    sha256: str
    published: str | None = None
    """The file's final name, which is a hard link to `path`."""

    def names(self, run: Folder) -> list[Path]:
        """Return the file's path under work/ and, if it is published, its final path."""
        return [run.path / name for name in (self.path, self.published) if name]

    def locate(self, run: Folder) -> Path:
        """Return a name under which the file exists with its committed size."""
        sizes = {}
        for path in self.names(run):
            if (size := files.size(path)) == self.size:
                return path
            sizes[path] = size
        raise MissingFile(path) if set(sizes.values()) == {None} else damaged(path)


class Manifest(Record):
    """The record of a finished task: the attempt that finished it, and the files that it wrote."""

    attempt: str
    files: list[StoredFile] = Field(default=[])

    @property
    def version(self) -> str:
        """Return a value that changes when the task's result does."""
        return self.attempt

    def stored(self, name: str) -> StoredFile | None:
        """Return the entry of the file with this name, or None if the task wrote no such file."""
        return next((file for file in self.files if file.path.endswith(f"/{name}")), None)

    def file(self, run: Folder, name: str) -> Path:
        """Return the path of one of the task's files. It is an error if the file is gone."""
        stored = self.stored(name)
        assert stored, f"the task has no file {name}"
        return stored.locate(run)


def seal(run: Folder, path: Path, published: str | None = None) -> StoredFile:
    """Put a finished file safely on disk and describe it for a manifest."""
    for each in (path, *path.parents[:2]):
        files.sync(each)
    relative = str(path.relative_to(run.path))
    return StoredFile(path=relative, size=path.stat().st_size, sha256=sha256(path), published=published)


def commit(attempt: Attempt, manifest: Manifest) -> None:
    """Store the manifest as the task's result, unless another attempt has already committed the task."""
    files.create(attempt.run.manifest(attempt.stage, attempt.task), manifest.encode())


def settle(run: Folder, stage: str, task: str) -> Manifest:
    """Publish a committed task's files and delete its attempts' leftovers. Any process may call this at any time."""
    manifest = Manifest.read(run.manifest(stage, task))
    for file in manifest.files:
        names = file.names(run)
        # Another file under the final name is from an earlier commit, or is a copy. Only its checksum can tell.
        names_differ = all(map(Path.exists, names)) and not names[0].samefile(names[-1])
        if not relink(run, file, by_checksum=names_differ):
            raise MissingFile(names[-1])
    remove_leftovers(run, stage, task, manifest)
    return manifest


def remove_leftovers(run: Folder, stage: str, task: str, manifest: Manifest) -> None:
    """Delete the folders of a committed task's other attempts, its journal, and any reopened manifest."""
    folder = run.work(stage) / task
    for name in set(files.names(folder)) - {manifest.attempt}:
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / manifest.attempt / "journal").unlink(missing_ok=True)
    reopened_manifest(run, stage, task).unlink(missing_ok=True)


def whole_names(run: Folder, file: StoredFile, *, by_checksum: bool) -> list[Path]:
    """Return the names under which a file still has its committed size and, with `by_checksum`, its checksum."""
    names = [path for path in file.names(run) if files.size(path) == file.size]
    if not by_checksum:
        return names
    if len(names) == 2 and names[0].samefile(names[1]):
        return names if sha256(names[0]) == file.sha256 else []
    return [path for path in names if sha256(path) == file.sha256]


def relink(run: Folder, file: StoredFile, *, by_checksum: bool = False) -> bool:
    """Restore any name that a file has lost, and return False if no intact copy of it is left."""
    whole = whole_names(run, file, by_checksum=by_checksum)
    for path in file.names(run) if whole else ():
        if path not in whole and not files.link(whole[0], path):
            set_aside(run, path)
            files.link(whole[0], path)
    return bool(whole)


def set_aside(run: Folder, path: Path) -> None:
    """Move a file to damaged/, where nothing reads or deletes it."""
    if path.exists():
        target = run.path / "damaged" / f"{path.relative_to(run.path)}.{new_attempt_id()}"
        target.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
            os.rename(path, target)


def reopened_manifest(run: Folder, stage: str, task: str) -> Path:
    """Return the path at which a task's manifest is kept while the task's lost files are rebuilt."""
    return run.work(stage) / f"{task}.reopened"


def withdraw(run: Folder, stage: str, task: str) -> None:
    """Take back a task's commit, and delete its files."""
    manifest = Manifest.read_if_whole(run.manifest(stage, task))
    for file in manifest.files if manifest else ():
        if file.published:
            remove_published(run.path / file.published)
    run.stage_file(stage, "summary").unlink(missing_ok=True)
    # The files go last, or a kill in between would leave a commit without them.
    run.manifest(stage, task).unlink(missing_ok=True)
    shutil.rmtree(run.work(stage) / task, ignore_errors=True)


def remove_published(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # The folder goes only if it is empty now.
        path.parent.rmdir()
