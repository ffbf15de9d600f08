"""The code that runs inside a job. submitit pickles these functions by name, with plain strings as arguments."""

import contextlib
import logging
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

from kletter_hpc.cluster.endings import fails_throughout, note_giving_up
from kletter_hpc.cluster.script import RETRY, log_folder, resources
from kletter_hpc.cluster.spending import cancel_waiting_tasks
from kletter_hpc.cluster.survey import Survey, gives_up
from kletter_hpc.cluster.usage import save_snapshot
from kletter_hpc.common.errors import Interrupted, KletterError, MissingFile, PermanentError
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.runner.graph import Graph, Work
from kletter_hpc.runner.kinds import folder_at, kind_of
from kletter_hpc.runner.tasks import do_task
from kletter_hpc.store.attempts import Attempt, Place, read_heartbeats

log = logging.getLogger(__name__)

# This is well within the warning before a time limit, and within SLURM's default KillWait.
_STOP_SECONDS = 15


def run_task(run_dir: str, stage_name: str, task: str, restoring: bool) -> None:
    """Do one task and end the process.

    Only manifests say what is done, because submitit's result files may come from an earlier attempt.
    """
    run, stop = folder_at(Path(run_dir)), threading.Event()
    stage = kind_of(run).stages[stage_name]
    needs = Work(stage, [task], restoring).needs
    place = _place(resources(run.config, needs).gpus_per_node or 0)
    if stage.assist and (rank := int(os.environ.get("SLURM_NODEID", 0))):
        for number in (signal.SIGTERM, signal.SIGUSR2):
            signal.signal(number, signal.SIG_IGN)  # The first node decides when all stop.
        stage.assist(run, task, place, rank)
        sys.exit(0)
    attempt = Attempt(run, stage_name, task, place, stop, restoring)
    _stop_on_signals(attempt, stop)
    _open_log(attempt)
    if Survey(run, ask_slurm=False).cancelled:
        sys.exit("the run was cancelled")
    if attempt.stage_halted or (needs.gpus and fails_throughout(run, stage_name)):
        sys.exit("this task does not start, because other tasks have stopped the run; `kletter status` says why")

    def work(attempt: Attempt) -> None:
        try:
            stage.label(run, task)
        except PermanentError, MissingFile:  # The stored plan is lost, or a slower process has written an old one.
            Graph(run)
            stage.label(run, task)  # This raises if the task is outdated.
        if stage.reads_usage:
            save_snapshot(run)
        stack.enter_context(stage.worker(run))(attempt)

    try:
        with contextlib.ExitStack() as stack:
            do_task(attempt, work, f"{stage_name} {task}")
    except Interrupted:
        cause = "run.max_gpu_hours" if attempt.meter.is_exhausted else "other tasks' results"
        log.info("stopped by %s; finished work is saved", " and ".join(attempt.beat.signals) or cause)
    except Exception as error:
        log.error("error: %s", error, exc_info=not isinstance(error, KletterError))
        if isinstance(error, MissingFile):
            sys.exit(1)  # The follow-up job rebuilds the file, and queues this task again.
    sys.exit(_exit_status(attempt))


def _exit_status(attempt: Attempt) -> int:
    """Return 0 if the task is done, RETRY if the job should be requeued, and 1 if it should not."""
    if attempt.meter.was_first:
        cancel_waiting_tasks(attempt.run, attempt.stage)
    if attempt.task_committed:
        return 0
    if attempt.stage_halted or attempt.meter.is_exhausted:
        return 1
    jobs = Survey(attempt.run, ask_slurm=False).jobs_by_task(attempt.stage)[attempt.task]
    beats = read_heartbeats(attempt.run, attempt.stage, {attempt.task})
    # An attempt that cannot even write its heartbeat would never be counted, and come back for ever.
    is_counted = attempt.beat.place.job in jobs and any(beat.attempt == attempt.id for beat in beats)
    if is_counted and not gives_up(jobs, beats):
        return RETRY
    log.error("this task is not requeued; `kletter status` has the cause, and %s tries again", attempt.run.command)
    with contextlib.suppress(OSError):
        note_giving_up(attempt.run, attempt.stage, attempt.task)
    return 1


def _place(requested_gpus: int) -> Place:
    env = os.environ
    in_array = "SLURM_ARRAY_JOB_ID" in env
    nodes = int(env.get("SLURM_JOB_NUM_NODES", 1))
    gpus = re.findall(r"\d+", env.get("SLURM_STEP_GPUS") or env.get("SLURM_JOB_GPUS") or "")
    return Place(
        node=env["SLURMD_NODENAME"],
        gpus=nodes * int(env.get("KLETTER_JOB_GPUS") or requested_gpus),
        first_gpu=int(gpus[0]) if gpus else None,
        nodes=nodes,
        started=float(env.get("KLETTER_JOB_STARTED") or time.time()),
        job=f"{env['SLURM_ARRAY_JOB_ID']}_{env['SLURM_ARRAY_TASK_ID']}" if in_array else env["SLURM_JOB_ID"],
        restart=int(env.get("SLURM_RESTART_COUNT", 0)),
    )


def _stop_on_signals(attempt: Attempt, stop: threading.Event) -> None:
    """Stop the attempt on a signal. submitit's handlers ignore a preemption and requeue from inside the handler."""

    def on_signal(number: int, _: object) -> None:
        attempt.beat.signals.append(signal.Signals(number).name)
        stop.set()

    def enforce() -> None:
        stop.wait()
        with contextlib.suppress(OSError):
            attempt.write_beat()
        time.sleep(_STOP_SECONDS)  # An engine that is still starting cannot be asked to stop.
        attempt.beat.outcome = "interrupted" if attempt.beat.outcome == "running" else attempt.beat.outcome
        with contextlib.suppress(OSError):
            attempt.write_beat()
        os._exit(_exit_status(attempt))

    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, on_signal)
    signal.signal(signal.SIGCONT, signal.SIG_DFL)
    threading.Thread(target=enforce, daemon=True).start()


def _open_log(attempt: Attempt) -> None:
    place = attempt.beat.place
    place.log = str(log_folder(attempt.run.config) / f"{attempt.stage}-{attempt.task}-{attempt.id}.log")
    print(f"this attempt's log is {place.log}", flush=True)
    with open(place.log, "ab") as file:
        for stream in (1, 2):  # Redirecting the descriptors also catches the output of the engine's processes.
            os.dup2(file.fileno(), stream)
    log_to_stderr()
    log.info("job %s, restart %d, on %s with %d GPUs", place.job, place.restart, place.node, place.gpus)
