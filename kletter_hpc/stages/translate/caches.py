"""Handing vLLM's compiled kernels from the first node to the others."""

import contextlib
import shutil
import tempfile
import threading
import time
from pathlib import Path

from kletter_hpc.store.attempts import Attempt


def share_caches(attempt: Attempt, local: Path) -> None:
    warm = attempt.run.path / "compile-cache" / local.name
    if not warm.exists():
        threading.Thread(target=_share_once_warm, args=(attempt, local, warm), daemon=True).start()
    elif not local.exists():
        _copy_whole(warm, local)


def _share_once_warm(attempt: Attempt, local: Path, warm: Path) -> None:
    """Spare the next node the compilation, which can take longer than loading the weights."""
    while attempt.beat.ready is None:
        time.sleep(1)
    if local.exists() and not warm.exists():
        _copy_whole(local, warm)


def _copy_whole(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # it is only a cache, and another task may have been quicker
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            Path(shutil.copytree(source, Path(scratch) / "cache", symlinks=True)).rename(target)
