"""Finding the state of each task, from the run folder first and from SLURM second."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from kletter_hpc.cluster import slurm
from kletter_hpc.cluster.endings import Ending, outcome, read_endings
from kletter_hpc.cluster.script import job_log
from kletter_hpc.cluster.tickets import Batch, is_cancelled, read_tickets
from kletter_hpc.store.attempts import Heartbeat, read_heartbeats
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Stage

MAX_FRUITLESS = 3
"""A task gives up after this many attempts in a row that saved nothing."""

State = Literal["done", "running", "queued", "waiting", "stuck", "cancelled"]


@dataclass
class TaskState:
    state: State
    job: str | None = None
    cause: str | None = None
    log: str | None = None


class Survey:
    """A snapshot of a run's jobs and tasks. It calls squeue once, and sacct at most once."""

    def __init__(self, run: Folder, *, ask_slurm: bool = True, timeout: float = 120) -> None:
        self.run, self._timeout, self._asks_slurm = run, timeout, ask_slurm
        self.all_tickets = read_tickets(run)
        """All tickets in the folder, including those of a folder that this one was copied from."""
        by_folder = {ticket.folder: ticket for ticket in self.all_tickets}
        ours = {folder for folder, ticket in by_folder.items() if ticket.is_for(run)}
        self.tickets = [ticket for ticket in self.all_tickets if ticket.folder in ours]
        self.cancelled = is_cancelled(self.tickets)
        batches = [batch for ticket in self.tickets for batch in ticket.batches]
        users = {ticket.user for ticket in self.tickets}
        self.queue = slurm.queue(users, {batch.name for batch in batches}, timeout) if ask_slurm else {}
        ids = {job.name: id.partition("_")[0] for id, job in self.queue.items()}
        for batch in batches:
            batch.id = batch.id or ids.get(batch.name)  # The submitter may have died before it could store the id.
        self.endings = read_endings(run)
        self._beats: dict[str, list[Heartbeat]] = {}

    def heartbeats(self, stage: str) -> list[Heartbeat]:
        if stage not in self._beats:
            self._beats[stage] = read_heartbeats(self.run, stage)
        return self._beats[stage]

    @cached_property
    def accounted(self) -> list[slurm.AccountedAttempt] | None:
        """Return sacct's record of every attempt, or None if there is no accounting or SLURM is not asked."""
        jobs = {batch.id: batch.name for ticket in self.all_tickets for batch in ticket.batches if batch.id}
        return slurm.accounting(jobs, self._timeout) if self._asks_slurm else None

    def is_active(self, job: str | None) -> bool:
        return job in self.queue and self.queue[job].active

    def active_arrays(self) -> list[Batch]:
        arrays = (array for ticket in self.tickets if ticket.kind != "verify" for array in ticket.arrays)
        return [array for array in arrays if any(map(self.is_active, array.jobs().values()))]

    def followups(self) -> list[str]:
        """Return the ids of the follow-up jobs, oldest first."""
        return [ticket.followup.id for ticket in self.tickets if ticket.followup and ticket.followup.id]

    def jobs_by_task(self, stage: str) -> dict[str, list[str]]:
        """Return each task's job ids, oldest first. Jobs that ended before the user submitted again are left out."""
        forgiven = {job for ticket in self.tickets for job in ticket.forgiven}
        jobs = defaultdict(list)
        for array in (array for ticket in self.tickets if ticket.stage == stage for array in ticket.arrays):
            for task, job in array.jobs().items():
                if job not in forgiven:
                    jobs[task].append(job)
        return jobs

    def states(self, stage: Stage[Any], tasks: list[str]) -> dict[str, TaskState]:
        """Return the state of each of these tasks."""
        # Manifests are listed after the queue was read, so a task that has just ended is never taken for lost.
        committed, jobs = self.run.committed(stage.name), self.jobs_by_task(stage.name)
        beats = defaultdict(list)
        for beat in self._beats.get(stage.name) or read_heartbeats(self.run, stage.name, set(tasks) - committed):
            beats[beat.task].append(beat)
        states = {
            task: TaskState("done") if task in committed else self._state(jobs[task], beats[task]) for task in tasks
        }
        submitted = (each for each in reversed(self.tickets) if each.kind == "submit" or (each.arrays and each.stage))
        latest = next(submitted, None)
        queued = (
            [task for array in latest.arrays for task in array.tasks] if latest and latest.stage == stage.name else []
        )
        # Whoever cancels a whole array does not want the tasks that had to wait for it either.
        if {states[task].state for task in queued if task in states} - {"done"} == {"cancelled"}:
            states |= {task: TaskState("cancelled") for task, each in states.items() if each.state == "waiting"}
        return states

    def _state(self, jobs: list[str], beats: list[Heartbeat]) -> TaskState:
        job = jobs[-1] if jobs else None
        if job and self.is_active(job):
            queued = self.queue[job]
            held = bool(re.search("held|hold|special_exit", f"{queued.state} {queued.reason}", re.IGNORECASE))
            cause = f"SLURM holds it ({queued.reason}); `scontrol release {job}` frees it" if held else None
            return TaskState("queued" if held or queued.state == "PENDING" else "running", job, cause)
        local = beats[-1] if beats and beats[-1].place.job is None else None
        if local and (local.alive or (local.error and not self.tickets)):
            return TaskState("running" if local.alive else "stuck", cause=local.error)
        if job is None:
            return TaskState("waiting")
        if not self._asks_slurm:
            return TaskState("running" if beats and beats[-1].alive else "waiting", job)
        job_beats = [beat for beat in beats if beat.place.job == job]
        beat = job_beats[-1] if job_beats else None
        if beat and beat.outcome in ("done", "superseded"):  # Its commit has been lost or withdrawn since.
            return TaskState("waiting")
        ended = self._job_outcome(job, beat)
        if self.cancelled or ended == "cancelled":
            return TaskState("cancelled", job)
        if ended == "preempted" or not gives_up(jobs, beats):
            return TaskState("waiting", job)
        if beat is None:
            return TaskState("stuck", job, "its job ends before the task begins", str(job_log(self.run.config, job)))
        cause = beat.error or f"{MAX_FRUITLESS} attempts saved nothing; the last one ended as: {ended}"
        return TaskState("stuck", job, cause, beat.place.log)

    def _job_outcome(self, job: str, beat: Heartbeat | None) -> str:
        state = self.queue[job].state if job in self.queue else self._last_states.get(job)
        restart, ending = self._last_endings.get(job, (-1, None))
        if beat and beat.place.restart > restart:
            ending = None
        if state is None and ((ending and ending.requeued) or not (ending or beat)):
            return "cancelled"  # The job left the queue without running.
        return outcome(beat if not beat or beat.place.restart >= restart else None, ending, state)

    @cached_property
    def _last_states(self) -> dict[str, str]:
        # A requeued attempt is never a job's last: what followed it was cancelled before it left a row.
        return {row.job: "CANCELLED" if row.state == "REQUEUED" else row.state for row in self.accounted or []}

    @cached_property
    def _last_endings(self) -> dict[str, tuple[int, Ending | None]]:
        return {job: (restart, ending) for (job, restart), ending in sorted(self.endings.items())}


def survey_if_possible(run: Folder, timeout: float = 120) -> tuple[Survey, str | None]:
    """Return a survey and None. If SLURM does not answer, return a survey of the run folder alone and the reason."""
    try:
        return Survey(run, timeout=timeout), None
    except slurm.SlurmError as error:
        return Survey(run, ask_slurm=False), str(error)


def gives_up(jobs: list[str], beats: list[Heartbeat]) -> bool:
    """Return whether a task has used up its attempts or has failed for good. A preemption does not use one up."""
    fruitless, permanent = 0, False
    for job in jobs:
        job_beats = [beat for beat in beats if beat.place.job == job]
        fruitless += not job_beats
        for beat in job_beats:
            permanent = beat.permanent
            if beat.progressed:
                fruitless = 0
            elif beat.signals[:1] != ["SIGTERM"]:
                fruitless += 1
    return permanent or fruitless >= MAX_FRUITLESS
