"""Finding the checkpoints of a training. The Trainer writes in place, so one counts only once it is marked whole."""

from pathlib import Path

from kletter_hpc.store import files

_MARK = "whole"


def whole_checkpoints(task_folder: Path) -> dict[int, Path]:
    """Return the folders of the complete checkpoints by step, from all attempts at the task."""
    marks = sorted(task_folder.glob(f"*/checkpoint-*/{_MARK}"))
    return {int(mark.parent.name.partition("-")[2]): mark.parent for mark in marks}


def mark_whole(checkpoint: Path) -> None:
    """Flush a checkpoint to disk, and then mark it as complete."""
    for path in (*checkpoint.iterdir(), checkpoint):
        files.sync(path)
    files.replace(checkpoint / _MARK, b"")


def unmark(checkpoint: Path) -> None:
    """Remove a checkpoint's mark, so that training no longer resumes from it."""
    (checkpoint / _MARK).unlink()
