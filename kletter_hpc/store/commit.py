"""Committing a task: the first manifest to be linked wins, and only its files are published."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import zstandard
from pydantic import BaseModel, Field

from kletter_hpc.common.errors import KletterError, damaged
from kletter_hpc.common.hashing import sha256
from kletter_hpc.common.zstd import open_zstd
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.record import Record


class StoredFile(BaseModel):
    """Paths are relative to the run folder, so that it can move."""

    path: str
    size: int
    sha256: str
    published: str | None = None


class Manifest(Record):
    attempt: str
    files: list[StoredFile] = Field(default=[])

    def file(self, run: RunFolder, name: str) -> Path:
        return run.path / next(file.path for file in self.files if file.path.endswith(f"/{name}"))


def read_lines(path: Path) -> Iterator[bytes]:
    """Of a committed zstd file."""
    try:
        with path.open("rb") as file:
            yield from open_zstd(file)
    except (EOFError, zstandard.ZstdError) as error:
        raise damaged(path) from error


def seal(run: RunFolder, path: Path, published: str | None = None) -> StoredFile:
    """Put a finished file safely on disk and describe it for a manifest."""
    for each in (path, *path.parents[:2]):
        files.sync(each)
    relative = str(path.relative_to(run.path))
    return StoredFile(path=relative, size=path.stat().st_size, sha256=sha256(path), published=published)


def commit(attempt: Attempt, manifest: Manifest) -> None:
    files.create(attempt.run.manifest(attempt.stage, attempt.task), manifest.encode())


def settle(run: RunFolder, stage: str, task: str) -> Manifest:
    """Publish a committed task's files and drop what else its attempts left. Anyone may, at any time."""
    manifest = Manifest.read(run.manifest(stage, task))
    for file in manifest.files:
        original, final = run.path / file.path, run.path / (file.published or file.path)
        if not original.exists() or original.stat().st_size != file.size:
            raise damaged(original)
        # A later stage's file may have an outdated task's under its name; a shard only ever has its own.
        if final.exists() and stage != run.shard_stage and not final.samefile(original):
            final.unlink(missing_ok=True)
        if not final.exists():
            files.link(original, final)
        if final.stat().st_size != file.size:
            raise damaged(final)
    folder = run.work(stage) / task
    for attempt in files.names(folder):
        if attempt != manifest.attempt:
            shutil.rmtree(folder / attempt, ignore_errors=True)
    (folder / manifest.attempt / "journal").unlink(missing_ok=True)
    return manifest


def withdraw(run: RunFolder, stage: str, task: str) -> None:
    """Take back a task's commit, and what it published."""
    with contextlib.suppress(FileNotFoundError, KletterError):
        for file in Manifest.read(run.manifest(stage, task)).files:
            if file.published:
                (run.path / file.published).unlink(missing_ok=True)
                with contextlib.suppress(OSError):  # only if it is empty now
                    (run.path / file.published).parent.rmdir()
    # The files go last, or a kill in between would leave a commit without them.
    run.manifest(stage, task).unlink(missing_ok=True)
    shutil.rmtree(run.work(stage) / task, ignore_errors=True)
