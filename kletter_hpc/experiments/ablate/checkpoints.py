"""Finding a training's checkpoints. The Trainer writes in place, so one counts only once it is marked whole."""

from pathlib import Path

from kletter_hpc.store import files

_MARK = "whole"


def whole_checkpoints(task_folder: Path) -> dict[int, Path]:
    """By step, over all attempts."""
    marks = sorted(task_folder.glob(f"*/checkpoint-*/{_MARK}"))
    return {int(mark.parent.name.partition("-")[2]): mark.parent for mark in marks}


def mark_whole(checkpoint: Path) -> None:
    for path in (*checkpoint.iterdir(), checkpoint):
        files.sync(path)
    files.replace(checkpoint / _MARK, b"")


def unmark(checkpoint: Path) -> None:
    (checkpoint / _MARK).unlink()
