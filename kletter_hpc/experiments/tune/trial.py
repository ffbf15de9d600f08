"""The trial stage: one task tries one candidate, with as many engines as fit its GPUs."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Measurement, Trial
from kletter_hpc.experiments.tune.stages import TRIAL, sample_path
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt, new_attempt_id, read_heartbeats
from kletter_hpc.store.commit import commit, seal, withdraw

_OUT_OF_MEMORY = re.compile(r"out of memory|OutOfMemory|No available memory|than (?:the )?available KV", re.IGNORECASE)
_SILENT_DEATHS = 2
_SHUTDOWN_SECONDS = 300


class _Failed(Exception):
    """The trial failed because of the candidate's settings, so the failure is its result."""


def try_candidate(run: TrialFolder, attempt: Attempt) -> None:
    candidate = run.settings.runnable[TRIAL.label(run, attempt.task)]
    place, gpus_per_engine = attempt.beat.place, candidate.config.engine.gpus
    place.gpus = place.gpus or run.config.trial_gpus
    engines = max(1, place.gpus // gpus_per_engine) if gpus_per_engine else 1
    trial = Trial(attempt=attempt.id, gpus=engines * gpus_per_engine, engines=engines)
    folders = [attempt.folder / f"engine{number}" for number in range(engines)]
    attempt.folder.mkdir(parents=True)
    log = attempt.folder / "engine.log"
    log.touch()
    try:
        # Earlier attempts may have been killed without a signal, as when the node runs out of memory. That counts as
        # the candidate's failure, because a further attempt would leave the task stuck and the user without results.
        since = max(files.names(run.path / "retries"), default="")
        earlier = [
            beat for beat in read_heartbeats(run, attempt.stage, {attempt.task}) if since < beat.attempt < attempt.id
        ]
        if sum(bool(b.place.job) and b.outcome == "running" and not b.signals for b in earlier) >= _SILENT_DEATHS:
            raise _Failed(f"its whole job was killed {_SILENT_DEATHS} times, most likely for the node's memory")
        trial.measurement = _combine(_run_engines(run, attempt, candidate, folders, log))
        trial.files.append(seal(run, (folders[0] / "translations.zst").rename(attempt.folder / "translations.zst")))
    except _Failed as failure:
        time.sleep(1)  # A signal that ended the engine may reach this process a moment later.
        attempt.check_stop()
        out_of_memory = _OUT_OF_MEMORY.search(log.read_text("utf-8", "replace"))
        trial.error = f"out of memory: {failure}" if out_of_memory else str(failure)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    # The log is copied, since a dying engine may still write to it.
    trial.files.append(seal(run, Path(shutil.copy(log, attempt.folder / "log.txt"))))
    log.unlink()
    commit(attempt, trial)


def _run_engines(
    run: TrialFolder, attempt: Attempt, candidate: RunSettings, folders: list[Path], log: Path
) -> list[Measurement]:
    tune, gpus_per_engine = run.config.tune, candidate.config.engine.gpus
    assert tune
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus_per_engine * len(folders))))).split(
        ","
    )
    with ExitStack() as stack:
        output, processes = stack.enter_context(log.open("ab")), []
        for number, folder in enumerate(folders):
            RunFolder(folder).freeze(candidate)
            first_gpu = (attempt.beat.place.first_gpu or 0) + number * gpus_per_engine
            arguments = folder, sample_path(run), 60 * tune.minutes, tune.documents, first_gpu
            gpus = (
                {"CUDA_VISIBLE_DEVICES": ",".join(visible[number * gpus_per_engine :][:gpus_per_engine])}
                if len(folders) > 1
                else {}
            )
            command = [sys.executable, "-m", "kletter_hpc.experiments.tune.measure", *map(str, arguments)]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, env=os.environ | gpus
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)

        deadline = time.time() + 60 * tune.startup_minutes
        while True:
            ended = [
                _result(p.returncode, f, log) for p, f in zip(processes, folders, strict=True) if p.poll() is not None
            ]
            if len(ended) == len(processes):
                return ended
            if not attempt.beat.ready and all((folder / "ready").exists() for folder in folders):
                attempt.beat.ready = time.time()
                deadline = time.time() + 120 * tune.minutes + _SHUTDOWN_SECONDS
            if time.time() > deadline:
                raise _Failed("it hangs" if attempt.beat.ready else "its engine was not up within tune.startup_minutes")
            attempt.check_stop()
            time.sleep(0.2)


def _result(status: int, folder: Path, log: Path) -> Measurement:
    if (folder / "measurement.json").exists():  # A measurement counts even if the shutdown failed.
        return Measurement.model_validate_json((folder / "measurement.json").read_bytes())
    if (folder / "error").exists():
        raise _Failed((folder / "error").read_text("utf-8"))
    last_line = log.read_text("utf-8", "replace").strip().rpartition("\n")[2][:300]
    if status == os.EX_IOERR:
        raise KletterError(last_line)
    raise _Failed(f"it was ended by signal {-status}" if status < 0 else f"it crashed: {last_line}")


def _combine(engines: list[Measurement]) -> Measurement:
    return Measurement(
        startup_seconds=max(each.startup_seconds for each in engines),
        useful_rate=sum(each.useful_rate for each in engines),
        source_rate=sum(each.source_rate for each in engines),
        steady=all(each.steady for each in engines),
        chunks=sum(each.chunks for each in engines),
        faults=sum((Counter(each.faults) for each in engines), Counter[str]()),
    )


def forget_failures(run: TrialFolder) -> None:
    """Withdraw the trials that failed, so that their candidates are tried again."""
    files.replace(run.path / "retries" / new_attempt_id(), b"")
    for name, trial in TRIAL.results(run).items():
        if trial.error:
            withdraw(run, TRIAL.name, TRIAL.planned(run)[name].name)
