"""Ending an engine's processes however the task ends. vLLM's core outlives a killed parent and keeps the GPUs.

Run as a script, this watches the processes that its parent starts, and kills them when its input closes.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
from multiprocessing import resource_tracker

import psutil


class Reaper:
    """Starts a watcher that kills the engine's processes when the task ends.

    Create it before the engine, since child processes that already exist are left alone.
    """

    def __init__(self) -> None:
        # The resource tracker serves the whole process, so it must start now to be spared.
        resource_tracker.ensure_running()
        spared = [str(child.pid) for child in psutil.Process().children()]
        command = [sys.executable, "-P", __file__, str(os.getpid()), *spared]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert self._process.stdout
        self._process.stdout.readline()

    def reap(self) -> None:
        """Have the watcher kill the engine's processes now, and wait for it to exit."""
        self._process.communicate()


def _watch(task: psutil.Process, spared: set[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR2, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    print(flush=True)
    seen: set[psutil.Process] = set()  # psutil can tell a process from a later one that reuses its id.
    ended = False
    while not ended:
        ended = bool(select.select([sys.stdin], [], [], 0.5)[0])
        with contextlib.suppress(psutil.Error):
            for child in task.children():
                if child.pid not in spared:
                    seen.add(child)
                    seen.update(child.children(recursive=True))
    for process in seen:
        with contextlib.suppress(psutil.Error):
            process.kill()


if __name__ == "__main__":
    _watch(psutil.Process(int(sys.argv[1])), {os.getpid(), *map(int, sys.argv[2:])})
