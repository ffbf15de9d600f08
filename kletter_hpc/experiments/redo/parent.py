"""A redo's view of the run that it improves. It consists of hard links, so that neither run can disturb the other."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.experiments.redo.stages import COMPARE, MERGE
from kletter_hpc.stages.prepare.stages import DEDUPLICATE, DRAW, INDEX, PREPARE, SCAN
from kletter_hpc.stages.quality.stages import PROXY, SCORE, TEACHER
from kletter_hpc.stages.release.held_out import read_held_out, remember_held_out
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.store import files
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.usage import AttemptUsage, Snapshot

_INPUT_STAGES = (SCAN, DEDUPLICATE, DRAW, PREPARE, INDEX)


def restore_settings(run: RedoFolder) -> None:
    """Restore the lost run.json of a redo that has taken in further shards, since their order cannot be derived."""
    if not run.exists and run.grown_settings_path.exists():
        files.replace(run.settings_path, run.grown_settings_path.read_bytes())


def catch_up(run: RedoFolder, parent: RunFolder, usage: list[AttemptUsage]) -> None:
    """Make the view that of a parent which has finished further shards, and so has other scores and maybe settings."""
    files.replace(run.path / "parent" / "usage.json", Snapshot(attempts=usage).encode())
    remember_held_out(run, read_held_out(parent))
    for original in reversed((parent, *parent.ancestors)):
        view = run.path / "parent" / original.path.relative_to(parent.path)
        for folder in ("work/proxy", "work/score", "proxy", "scores", "stages"):
            shutil.rmtree(view / folder, ignore_errors=True)
        for name in ("identity.json", "run.json"):
            if (original.path / name).exists():
                files.replace(view / name, (original.path / name).read_bytes())


def link_parent(run: RedoFolder, parent: RunFolder, usage: list[AttemptUsage]) -> None:
    """Link the parent's files that the redo lacks. run.json is linked last, and marks the view as complete."""
    view = run.path / "parent"
    if not (view / "usage.json").exists():
        files.replace(view / "usage.json", Snapshot(attempts=usage).encode())
    if not (view / "run.json").exists():
        remember_held_out(run, read_held_out(parent))
    _link(view, parent, _files(parent))


def relink_covered(run: RedoFolder, parent: RunFolder) -> None:
    """Link lost files again from a parent that has grown, but only those of the shards that the redo covers."""
    shards = {task.partition("-")[0] for task in run.settings.prepare_tasks}
    covered = [(stage, stage.tasks(run.parent)) for stage in _INPUT_STAGES if stage.is_needed(run.parent)]
    tasks = [(stage.name, task) for stage, names in covered for task in names or ()]
    tasks += [(TRANSLATE.name, shard) for shard in shards if parent.settings.kind == "run"]
    kept = ((stage, task) for stage, task in tasks if task in parent.manifests.get(stage, ()))
    _link(run.path / "parent", parent, (file for stage, task in kept for file in _task_files(parent, stage, task)))


def _link(view: Path, parent: RunFolder, wanted: Iterator[tuple[Path, Path | str]]) -> None:
    try:
        for original, name in wanted:
            if not (view / name).exists():
                (view / name).parent.mkdir(parents=True, exist_ok=True)
                with contextlib.suppress(FileExistsError):  # Another process was quicker.
                    os.link(original, view / name)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM):
            raise
        raise KletterError(
            f"cannot link the files of {parent.path} ({error.strerror}); redo.dir must be on the same file system, "
            "and the files must be your own"
        ) from None


def _task_files(parent: RunFolder, stage: str, task: str) -> Iterator[tuple[Path, Path | str]]:
    path = parent.manifest(stage, task)
    for file in Manifest.read(path).files:
        yield from ((file.locate(parent), name) for name in (file.path, file.published) if name)
    yield path, path.relative_to(parent.path)


def _files(parent: RunFolder) -> Iterator[tuple[Path, Path | str]]:
    """Yield each file of the parent that the redo needs, with its path inside the view."""
    for stage in (*_INPUT_STAGES, TRANSLATE, COMPARE, MERGE, PROXY, TEACHER, SCORE):
        for task in parent.manifests.get(stage.name, ()):  # A running parent may have committed more by now.
            yield from _task_files(parent, stage.name, task)
    # A parent that is a redo has a parent too. The plans of these views are made anew.
    inherited = (path for path in parent.path.glob("parent/**/*") if path.is_file() and path.parent.name != "stages")
    for path in (
        *inherited,
        *parent.path.glob("task-names.json"),
        *parent.path.glob("identity.json"),
        parent.settings_path,
    ):
        yield path, path.relative_to(parent.path)
