"""Talking to SLURM's commands."""

import os
import re
import subprocess
from collections.abc import Collection
from typing import NamedTuple

from kletter_hpc.common.errors import KletterError

_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip


class SlurmError(KletterError):
    pass


class QueuedJob(NamedTuple):
    """A job as squeue lists it."""

    name: str
    state: str
    reason: str

    @property
    def active(self) -> bool:
        return self.state not in _ENDED


class AccountedAttempt(NamedTuple):
    """One start of a job as sacct lists it."""

    job: str
    name: str
    state: str
    start: int | None
    seconds: int
    gpus: int | None
    """The allocated GPUs, or None if the site does not account for GPUs."""
    node: str


def not_installed(command: str) -> SlurmError:
    return SlurmError(
        f"`{command}` is not on the PATH. Use a SLURM login node, or `kletter run` to work on this machine"
    )


def call(*command: str, input: str | None = None, timeout: float = 120) -> str:
    """Run a SLURM command and return its output. Raise a SlurmError if it fails."""
    # A user's SQUEUE_PARTITION would hide jobs, which would then be queued twice.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SACCT_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command,
            input=input,
            env=env | {"SLURM_TIME_FORMAT": "%s"},
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except FileNotFoundError:
        raise not_installed(command[0]) from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"`{command[0]}` gave no answer in {timeout:g} s; is the controller up?") from None
    if done.returncode:
        raise SlurmError(" ".join(done.stderr.split()) or f"`{command[0]}` failed")
    return done.stdout


def queue(users: Collection[str], names: Collection[str], timeout: float = 120) -> dict[str, QueuedJob]:
    """Return these users' jobs with these names, by id (such as 12 or 12_3). Jobs that have just ended are included."""
    if not names:
        return {}
    options = ("--noheader", "--all", "--array", "--states=all", "--format=%i|%T|%r|%j")
    rows = (
        line.split("|", 3)
        for line in call("squeue", *options, f"--user={','.join(users)}", timeout=timeout).splitlines()
    )
    return {row[0]: QueuedJob(row[3], row[1], row[2]) for row in rows if len(row) == 4 and row[3] in names}


def accounting(jobs: dict[str, str], timeout: float = 120) -> list[AccountedAttempt] | None:
    """Return every attempt of these jobs, oldest first, or None if sacct fails. `jobs` maps ids to names."""
    if not jobs:
        return []
    options = ("--duplicates", "--allocations", "--noheader", "--parsable2", "--allusers")
    columns = "--format=JobID,State,Start,ElapsedRaw,AllocTRES,NodeList,JobName"
    try:
        lines = call("sacct", *options, columns, f"--jobs={','.join(jobs)}", timeout=timeout).splitlines()
    except SlurmError:
        return None
    rows = []
    for job, state, start, seconds, tres, node, name in (line.split("|", 6) for line in lines):
        if name == jobs.get(job.partition("_")[0]):  # SLURM reuses ids, so the name must match too.
            gpus = re.search(r"(?:^|,)gres/gpu=(\d+)", tres)
            began = int(start) if start.isdigit() and tres else None
            rows.append(AccountedAttempt(job, name, state.split()[0], began, int(seconds), gpus and int(gpus[1]), node))
    return sorted(rows, key=lambda row: row.start or float("inf"))


def was_preempted(job: str) -> bool:
    """Return whether the job was preempted. This asks the controller, since the accounting database lags behind."""
    return bool(re.search(r" PreemptTime=\d", call("scontrol", "--oneliner", "show", "job", job)))


def max_array_size() -> int:
    config = call("scontrol", "show", "config")
    limits = [int(limit) for limit in re.findall(r"(?:MaxArraySize\s*=\s*|max_array_tasks=)(\d+)", config)]
    return max(1, min(limits, default=1001))


def is_submit_limit(error: Exception) -> bool:
    """Return whether sbatch failed because the site allows no more jobs in the queue."""
    return bool(re.search(r"SubmitJob|MaxSubmit|temporarily unavailable", str(error), re.IGNORECASE))
