"""Starting a run's engine, and handing its compiled kernels from the first node to the others."""

import contextlib
import logging
import shutil
import tempfile
import threading
import time
from pathlib import Path

from kletter_hpc.engines import start_engine
from kletter_hpc.engines.base import Engine
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.prompt import prompted_setup
from kletter_hpc.store.attempts import Attempt

log = logging.getLogger(__name__)


def start_run_engine(run: RunFolder, attempt: Attempt) -> Engine:
    engine, place = run.config.engine, attempt.beat.place
    log.info("starting the %s engine with %s", engine.kind, engine.model)
    place.gpus = place.gpus or engine.gpus
    if place.job and (caches := engine.isolate(place.first_gpu)):
        share_caches(attempt, caches)
    return start_engine(engine, prompted_setup(run.settings))


def share_caches(attempt: Attempt, local: Path) -> None:
    """Copy the run's compiled kernels to this node or, if it has none, share this node's once the engine is up."""
    warm = attempt.run.path / "compile-cache" / local.name
    if not warm.exists():
        threading.Thread(target=_share_once_warm, args=(attempt, local, warm), daemon=True).start()
    elif not local.exists():
        _copy_whole(warm, local)


def _share_once_warm(attempt: Attempt, local: Path, warm: Path) -> None:
    """Copy the cache to the run once the engine is up. Compiling can take longer than loading the weights."""
    while attempt.beat.ready is None:
        time.sleep(1)
    if local.exists() and not warm.exists():
        _copy_whole(local, warm)


def _copy_whole(source: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # It is only a cache, and another task may have been quicker.
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
            Path(shutil.copytree(source, Path(scratch) / "cache", symlinks=True)).rename(target)
