"""Starting the processes that need torch. They are offline, take no signal meant for the task, and end with it."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import IO, Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.experiments.ablate.folder import AblationFolder

_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "TQDM_DISABLE": "1"}


def check_installed(_run: AblationFolder, _thorough: bool) -> list[str]:
    if missing := [module for module in ("torch", "accelerate", "lm_eval") if not find_spec(module)]:
        raise KletterError(f"{sys.executable} lacks {missing[0]}: install kletter-hpc with the extra 'ablate'")
    return []


@contextmanager
def started(
    arguments: list[object], env: dict[str, str], folder: os.PathLike[str], log: IO[Any] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `python -m` with these arguments, and end that process and its children when the block ends."""
    from kletter_hpc.engines.reaper import Reaper

    reaper = Reaper()
    try:
        # The child inherits this mask, and so ignores the task's signals.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGUSR2})
        try:
            command = [sys.executable, "-P", "-m", *map(str, arguments)]
            process = subprocess.Popen(
                command,
                env=_QUIET | env | dict(os.environ) | _OFFLINE,
                cwd=folder,
                stdout=log or sys.__stderr__,
                stderr=log,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        yield process
    finally:
        reaper.reap()


def visible_gpus() -> int:
    code = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    return int(subprocess.check_output([sys.executable, "-P", "-c", code]).split()[-1])
