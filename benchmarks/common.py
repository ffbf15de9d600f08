"""What the benchmarks share. Run each from the checkout's top, as `python -m benchmarks.NAME`."""

import logging
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from kletter_hpc.stages.translate.worker import translate_worker
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.store.commit import settle
from tests.doubles.text import english
from tests.support import SMOLLM, Project, opened, read_zst, shared

# A child's peak starts at its parent's, so a small process stands between.
MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


def measure(command):
    """Wall seconds, CPU seconds and peak MB."""
    began = time.monotonic()
    done = subprocess.run([sys.executable, "-c", MEASURE, *command], capture_output=True, text=True, env=os.environ)
    assert done.returncode == 0, done.stderr[-3000:]
    return time.monotonic() - began, *map(float, done.stdout.split())


@contextmanager
def scratch_project(url="http://127.0.0.1:1/v1"):
    logging.getLogger("kletter_hpc").addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory() as folder:
        yield Project(Path(folder), url, SMOLLM)


def data(name):
    return read_zst(shared(f"{name}.jsonl.zst"))


def translate_shard(project, start, stop=None):
    """One attempt at the first shard, with the engine that `start` makes. Returns that engine."""
    run, engines = opened(project.out), []
    with translate_worker(run, lambda run, _: engines.append(start(run)) or engines[0]) as worker:
        worker(Attempt(run, "translate", "000000", Place(), stop or threading.Event()))
    settle(run, "translate", "000000")
    return engines[0]


def heavy_tailed(count, seed=0):
    """Log-normal lengths like a web corpus's: a median of some 500 tokens, and a mean of 800."""
    rng = random.Random(seed)
    return [{"text": english(10 + int(rng.lognormvariate(6.05, 1.0)), seed * 10**7 + i)} for i in range(count)]


def report(name, value, target=None, met=None):
    print(f"{name:58}{value:>12}" + (f"   target {target}: {'met' if met else 'MISSED'}" if target else ""), flush=True)
