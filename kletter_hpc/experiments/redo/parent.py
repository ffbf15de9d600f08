"""A redo's own view of the run that it improves: hard links, so that neither run can disturb the other."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.store import files
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.usage import AttemptUsage, Snapshot

_STAGES = ("prepare", "index", "translate", "merge", "proxy", "score")


def link_parent(run: RunFolder, parent: RunFolder, usage: list[AttemptUsage]) -> None:
    with tempfile.TemporaryDirectory(dir=run.path, prefix=".") as scratch:
        draft = RunFolder(Path(scratch) / "parent")
        try:
            for original, name in _files(parent):
                (draft.path / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(original, draft.path / name)
            if parent.settings.kind == "redo":
                shutil.copytree(parent.parent.path, draft.parent.path, copy_function=os.link)
        except OSError as error:
            if error.errno not in (errno.EXDEV, errno.EPERM):
                raise
            raise KletterError(
                f"cannot link the files of {parent.path} ({error.strerror}); redo.dir must be on the same file system, "
                "and the files must be your own"
            ) from None
        files.replace(draft.usage_path, Snapshot(attempts=usage).encode())
        try:
            draft.path.rename(run.parent.path)
        except OSError:
            if not run.parent.exists:  # otherwise another process was quicker
                raise


def _files(parent: RunFolder) -> Iterator[tuple[Path, Path | str]]:
    yield parent.frozen_path, parent.frozen_path.name
    for path in (parent.manifest(stage, task) for stage in _STAGES for task in parent.committed(stage)):
        yield path, path.relative_to(parent.path)
        for file in Manifest.read(path).files:
            yield from ((parent.path / file.path, name) for name in (file.path, file.published) if name)
