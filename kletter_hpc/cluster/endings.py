"""Finding out why an attempt (one start of a task) ended.

SLURM's accounting is not enough: it cannot tell a preemption from a time limit once a job requeues itself.
"""

import shutil
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from kletter_hpc.store import files
from kletter_hpc.store.attempts import Heartbeat
from kletter_hpc.store.folder import Folder

_GIVE_UPS_TO_STOP = 3
_OUTCOME_OF_STATE = {
    "CANCELLED": "cancelled",
    "PREEMPTED": "preempted",
    "TIMEOUT": "time_limit",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "OUT_OF_MEMORY": "out_of_memory",
}


class Ending(NamedTuple):
    """The state of a job as its batch script saw it after the task had ended."""

    time: float
    state: str
    preempted: bool
    requeued: bool


def endings_folder(run: Folder) -> Path:
    return run.path / "jobs" / "endings"


def followups_folder(run: Folder) -> Path:
    return run.path / "jobs" / "followups"


def read_endings(run: Folder) -> dict[tuple[str, int], Ending]:
    """Return the endings by job id and restart count. The batch script stores each in the name of an empty file."""
    endings = {}
    for name in files.names(endings_folder(run)):
        job, restart, time, state, preempted, requeued = name.split("-")
        endings[job, int(restart)] = Ending(float(time), state, preempted == "1", requeued == "1")
    return endings


def outcome(beat: Heartbeat | None, ending: Ending | None, slurm_state: str | None) -> str:
    """Return how an attempt ended, such as "done" or "preempted", or "running" if it has not."""
    if beat and beat.outcome in ("done", "superseded") and slurm_state != "NODE_FAIL":
        return beat.outcome
    if slurm_state in _OUTCOME_OF_STATE:
        return _OUTCOME_OF_STATE[slurm_state]
    if ending and ending.preempted:
        return "preempted"
    if beat and beat.signals[:1] == ["SIGUSR2"]:
        return "time_limit"
    if beat and beat.outcome == "failed":
        return "failed"
    if ending and ending.state == "COMPLETING" and not ending.requeued:
        return "cancelled"
    if beat and (beat.signals or beat.outcome == "interrupted"):
        return "interrupted"
    if slurm_state in ("RUNNING", "COMPLETING", "SUSPENDED") or (
        not slurm_state and not ending and beat and beat.alive
    ):
        return "running"
    return "killed" if beat else "failed"


def followup_failures(run: Folder) -> dict[str, list[str]]:
    """Return how each failed attempt of each follow-up job ended, as their batch scripts have noted it."""
    failures = defaultdict(list)
    for job, _, ending in (name.split("-") for name in files.names(followups_folder(run))):
        failures[job].append(ending.replace("_", " "))
    return failures


def note_giving_up(run: Folder, stage: str, task: str) -> None:
    """Record that a task has given up, together with the number of tasks that its stage has committed so far."""
    files.replace(_gave_up_folder(run) / f"{stage}-{len(run.committed(stage))}-{task}", b"")


def fails_throughout(run: Folder, stage: str) -> bool:
    """Return whether several tasks have given up since the stage's last commit, so that the rest would likely fail."""
    names = files.names(_gave_up_folder(run))
    if len(names) < _GIVE_UPS_TO_STOP:
        return False
    since_last_commit = f"{stage}-{len(run.committed(stage))}-"
    return sum(name.startswith(since_last_commit) for name in names) >= _GIVE_UPS_TO_STOP


def forgive_giving_up(run: Folder) -> None:
    """Forget which tasks have given up, so that their stages may start tasks again."""
    shutil.rmtree(_gave_up_folder(run), ignore_errors=True)


def _gave_up_folder(run: Folder) -> Path:
    return run.path / "jobs" / "gave-up"
