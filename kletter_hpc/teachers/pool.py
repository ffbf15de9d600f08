"""Scoring whole documents with a copy of the teacher on each GPU."""

import json
import logging
import math
import os
import subprocess
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.teachers.base import TeacherSetup
from kletter_hpc.teachers.windows import Window, WindowCutter, weighted_score
from kletter_hpc.text.tokens import load_tokenizer

log = logging.getLogger(__name__)


Pairs = list[tuple[str, str]]
"""A document, as the source and the translation of each of its chunks."""


def check_teacher(setup: TeacherSetup, thorough: bool) -> list[str]:
    """Raise an error if the teacher cannot run in its environment. With `thorough`, load its model too."""
    (module, extra), python = setup.kind.EXTRA, setup.python
    code = f"import importlib.util as u, sys; sys.exit(not (u.find_spec('{module}') and u.find_spec('torch')))"
    if not os.access(python, os.X_OK) or subprocess.run([python, "-P", "-c", code]).returncode:
        raise KletterError(
            f"the teacher needs the extra '{extra}', which {python} lacks. `slurm/build-envs.sh envs {extra}` builds "
            f"an environment with it; then set quality.python = 'envs/{extra}/bin/python'"
        )
    if thorough:
        _Process(setup, 0).wait_until_ready().close()
    return []


class _Process:
    def __init__(self, setup: TeacherSetup, number: int) -> None:
        server = [setup.python, "-P", Path(__file__).with_name("server.py"), setup.kind.__file__]
        command = [*server, setup.model, setup.encoder, number, setup.config.batch_size]
        env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONWARNINGS": "ignore"}
        self._process = subprocess.Popen(
            list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env
        )
        self.gpus: int = self._read()

    def wait_until_ready(self) -> _Process:
        self._read()
        return self

    def score(self, windows: list[Window]) -> list[float]:
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(windows).encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            pass  # The process has died, which the read below reports.
        scores = self._read()
        if not all(map(math.isfinite, scores)):
            raise KletterError("the teacher gave a score of NaN; check its checkpoint and the GPU")
        return scores

    def _read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise KletterError(f"the teacher ended with status {self._process.wait()}; see its own error above")
        return json.loads(line)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


class Teacher:
    """A pool of teacher processes. `score` may be called from as many threads as there are `copies`."""

    def __init__(self, setup: TeacherSetup) -> None:
        quality = setup.config
        self._cutter = WindowCutter(load_tokenizer(setup.encoder), setup.kind.fits, setup.length_ratio)
        self._processes = [_Process(setup, 0)]
        self.gpus = self._processes[0].gpus
        self.copies = quality.processes or max(self.gpus, 1)
        log.info(
            "starting %d × %s on %s", self.copies, quality.model_name, f"{self.gpus} GPUs" if self.gpus else "the CPU"
        )
        self._processes += [_Process(setup, number) for number in range(1, self.copies)]
        self._idle: SimpleQueue[_Process] = SimpleQueue()
        for process in self._processes:
            self._idle.put(process.wait_until_ready())

    def score(self, documents: list[Pairs]) -> list[float]:
        """Return each document's score, which is the weighted mean over its aligned windows."""
        windows = [[window for pair in document for window in self._cutter.windows(*pair)] for document in documents]
        process = self._idle.get()
        try:
            scores = iter(
                process.score([window for document_windows in windows for window in document_windows if all(window)])
            )
        finally:
            self._idle.put(process)
        return [weighted_score(document_windows, scores) for document_windows in windows]

    def close(self) -> None:
        for process in self._processes:
            process.close()
