"""Scoring whole documents with a copy of the teacher on each GPU, while the other cores cut them into windows."""

import json
import logging
import math
import os
import subprocess
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import orjson

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.parallel import batched, cores, forked_pool, ordered_map
from kletter_hpc.teachers.base import Pairs, Score, TeacherSetup
from kletter_hpc.teachers.windows import Shape, WindowCutter, combine
from kletter_hpc.text.languages import length_ratio
from kletter_hpc.text.tokens import load_counter

log = logging.getLogger(__name__)

# A request is large enough to sort into even batches, and takes its device only some seconds.
_GPU_REQUEST_CHARACTERS, _CPU_REQUEST_CHARACTERS = 2_000_000, 40_000
_REQUESTS_PER_COPY = 2

_cutter: WindowCutter
"""The cutter. It is set before the pool forks, so that all processes share one tokenizer."""


def check_environment(setup: TeacherSetup, thorough: bool) -> list[str]:
    (module, extra), python = setup.kind.EXTRA, setup.python
    code = f"import importlib.util as u, sys; sys.exit(not (u.find_spec('{module}') and u.find_spec('torch')))"
    if not os.access(python, os.X_OK) or subprocess.run([python, "-P", "-c", code]).returncode:
        raise KletterError(
            f"the teacher needs the extra '{extra}', which {python} lacks. `slurm/build-envs.sh envs {extra}` builds "
            f"an environment with it; then set quality.python = 'envs/{extra}/bin/python'"
        )
    if thorough:
        with closing(_Process(setup, 0)) as process:
            process.read(), process.read()
    return []


class _Process:
    """One copy of the teacher. It first answers with the number of GPUs, and then once it has loaded the model."""

    def __init__(self, setup: TeacherSetup, number: int) -> None:
        server, config = [setup.python, "-P", Path(__file__).with_name("server.py"), setup.kind.__file__], setup.config
        command = [*server, setup.model.path, setup.encoder.path, config.precision, number, config.batch_size or -1]
        env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONWARNINGS": "ignore"}
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self._writing, self._reading = threading.Lock(), threading.Lock()

    def score(self, request: bytes) -> list[float]:
        """Return the scores of some windows. One thread may send its request while another waits for its answer."""
        assert self._process.stdin
        with ExitStack() as stack:
            with self._writing:
                with suppress(BrokenPipeError):  # The process has died, which the read below reports.
                    self._process.stdin.write(request)
                    self._process.stdin.flush()
                stack.enter_context(self._reading)
            scores = self.read()
        if not all(map(math.isfinite, scores)):
            raise KletterError(
                "the teacher gave a score of NaN; check its checkpoint and GPU, or set quality.precision = 'float32'"
            )
        return scores

    def read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise KletterError(f"the teacher ended with status {self._process.wait()}; see its own error above")
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class TeacherPool:
    """The teacher's processes, and those that prepare its windows."""

    def __init__(self, setup: TeacherSetup) -> None:
        global _cutter
        ratio = length_ratio(setup.source, setup.target)
        _cutter = WindowCutter(load_counter(setup.encoder.path), setup.kind.fits, ratio)
        with ExitStack() as stack:
            self._cutting = forked_pool()
            stack.callback(self._cutting.shutdown, cancel_futures=True)
            self._cutting.submit(_cut, []).result()  # This forks them, before they could inherit a teacher's pipes.
            processes = [stack.enter_context(closing(_Process(setup, 0)))]
            self.gpus: int = processes[0].read()
            copies, devices = setup.config.processes or max(self.gpus, 1), self.gpus
            log.info(
                "starting %d × %s on %s", copies, setup.config.model_name, f"{devices} GPUs" if devices else "the CPU"
            )
            processes += [stack.enter_context(closing(_Process(setup, number))) for number in range(1, copies)]
            for process in (*processes[1:], *processes):
                process.read()
            self._free: SimpleQueue[_Process] = SimpleQueue()
            for process in processes * _REQUESTS_PER_COPY:
                self._free.put(process)
            self._in_flight = self._free.qsize()
            self._asking = ThreadPoolExecutor(self._in_flight)
            stack.callback(self._asking.shutdown, wait=False, cancel_futures=True)
            self._stack = stack.pop_all()

    def score(self, documents: Iterable[Pairs]) -> Iterator[Score | None]:
        size = _GPU_REQUEST_CHARACTERS if self.gpus else _CPU_REQUEST_CHARACTERS
        groups = batched(documents, lambda pairs: 50 + sum(len(a) + len(b) for a, b in pairs), size)
        requests = ordered_map(self._cutting, _cut, groups, cores() + 1)
        for scores in ordered_map(self._asking, self._ask, requests, self._in_flight):
            yield from scores

    def _ask(self, request: tuple[bytes, list[list[Shape]]]) -> list[Score]:
        line, documents = request
        process = self._free.get()
        try:
            scores = iter(process.score(line))
        finally:
            self._free.put(process)
        return [combine(shapes, scores) for shapes in documents]

    def close(self) -> None:
        self._stack.close()


def _cut(documents: list[Pairs]) -> tuple[bytes, list[list[Shape]]]:
    """Return the line that asks a teacher for these documents' scores, and the shapes of each document's windows."""
    windows = [[window for pair in pairs for window in _cutter.windows(*pair)] for pairs in documents]
    asked = [tuple(window) for each in windows for window in each if window.shape.has_both_sides]
    return orjson.dumps(asked, option=orjson.OPT_APPEND_NEWLINE), [[w.shape for w in each] for each in windows]
