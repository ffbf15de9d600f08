"""Queueing the unfinished, unqueued tasks of a run's first incomplete stage, and the job that does so next."""

import contextlib
import logging
import os
import secrets
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.endings import endings_folder
from kletter_hpc.cluster.job import run_task
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.tickets import Batch, Ticket, is_cancelled, read_tickets
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.runner.tasks import Goal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage

log = logging.getLogger(__name__)

_FOLLOWUP_TRIES = 8
_ENDING_SECONDS = 300


@dataclass
class Submission:
    """What one call queued."""

    stage: str | None = None
    """None if all that was asked for is complete."""
    tasks: list[str] = field(default_factory=list)
    job_ids: list[str] = field(default_factory=list)
    followup_id: str | None = None
    plan: str | None = None
    """Of a dry run: the scripts and the estimates."""


def advance(run: RunFolder, goal: Goal | None = None) -> Submission:
    """With a goal, the user is asking, and cancelled or stuck tasks get a new chance. Without, the last goal holds."""
    deadline = time.monotonic() + _ENDING_SECONDS
    # A job that is ending may be cancelled or about to be requeued, and only the first is to be queued again.
    while goal and time.monotonic() < deadline and any(job.state == "COMPLETING" for job in Survey(run).queue.values()):
        time.sleep(2)
    while True:
        if (tickets := read_tickets(run)) and tickets[-1].in_progress:
            time.sleep(0.5)
        elif (submission := _try_to_advance(run, goal)) is not None:
            return submission


def last_goal(tickets: list[Ticket]) -> Goal:
    last = next((ticket for ticket in reversed(tickets) if ticket.kind != "cancel"), None)
    return Goal(last.until, last.shards) if last else Goal()


def _try_to_advance(run: RunFolder, asked: Goal | None) -> Submission | None:
    """None if another submitter came between."""
    survey = Survey(run)
    if survey.tickets and survey.tickets[-1].in_progress:
        return None
    goal = asked or last_goal(survey.tickets)
    waiting_followups = [
        job for job in survey.followups() if job in survey.queue and survey.queue[job].state == "PENDING"
    ]
    ticket = Ticket(
        number=len(survey.tickets),
        kind="submit" if asked else "followup",
        until=goal.until,
        shards=goal.shards,
    )
    if (work := goal.next_work(run)) is None:
        if not asked:
            _cancel(waiting_followups)
        return Submission()
    stage, tasks = work
    if survey.cancelled and not asked:
        return Submission(stage.name)
    states = survey.states(stage, tasks)
    again = {"waiting", "stuck", "cancelled"} if asked else {"waiting"}
    wanted = [task for task in tasks if states[task].state in again]
    if asked:
        jobs = survey.jobs_by_task(stage.name)
        ticket.forgiven = [job for task in tasks for job in jobs[task] if not survey.is_active(job)]
    active = survey.active_arrays()
    if not wanted and not active:
        if any(state.state == "done" for state in states.values()):
            return None  # it committed a moment ago
        if not asked:
            _cancel(waiting_followups)
            return Submission(stage.name)
        raise KletterError(f"`kletter run` is working on the last tasks of {stage.name}; submit when it has ended")
    ticket.stage = stage.name
    if not ticket.claim(run):
        return None
    try:
        _Submitter(run, survey, ticket, stage).submit(wanted, active, waiting_followups)
    except BaseException:
        _cancel([batch.id for batch in ticket.batches if batch.id])
        # An sbatch that timed out may have queued its job all the same, and is then found by its name.
        ticket.arrays, ticket.followup = [array for array in ticket.arrays if not array.id], None
        raise
    finally:
        ticket.closed = True
        ticket.save(run)
    queued = [task for array in ticket.arrays for task in array.tasks]
    followup = ticket.followup.id if ticket.followup else waiting_followups[-1]
    return Submission(stage.name, queued, [array.id for array in ticket.arrays if array.id], followup)


class _Submitter:
    def __init__(self, run: RunFolder, survey: Survey, ticket: Ticket, stage: Stage) -> None:
        self._run, self._survey, self._ticket, self._stage = run, survey, ticket, stage
        self._resources = script.resources(run.site, stage)

    def submit(self, wanted: list[str], active: list[Batch], waiting_followups: list[str]) -> None:
        run, ticket = self._run, self._ticket
        for folder in (endings_folder(run), script.log_folder(run.site) / "slurm"):
            folder.mkdir(parents=True, exist_ok=True)
        # The follow-up goes first, so that a submit limit can cut the array short but never the run.
        followup = waiting_followups[-1] if waiting_followups else self._queue_followup()
        self._queue_arrays(wanted[: self._room(len(wanted), active)])
        if ticket.kind == "submit":
            self._set_throttle(active)
        if ids := [array.id for array in (*active, *ticket.arrays) if array.id]:
            try:
                slurm.call("scontrol", "update", f"JobId={followup}", f"Dependency=afterany:{':'.join(ids)}")
                slurm.call("scontrol", "update", f"JobId={followup}", "StartTime=now")
            except SlurmError as error:  # it has started, or will within ten minutes, and then sees to this
                log.info("the follow-up job %s keeps its start time: %s", followup, error)
        if is_cancelled(read_tickets(run)):
            raise KletterError("the run was cancelled meanwhile")
        queued = sum(len(array.tasks) for array in ticket.arrays)
        already = sum(self._survey.is_active(job) for array in active for job in array.jobs().values())
        log.info(
            "%s: %d queued%s, %d in the queue already, %d left for later; job %s carries on after them",
            self._stage.name, queued, "".join(f" as job {array.id}" for array in ticket.arrays), already,
            len(wanted) - queued, followup,
        )  # fmt: skip

    def _room(self, wanted: int, active: list[Batch]) -> int:
        running = sum(self._survey.is_active(job) for array in active for job in array.jobs().values())
        throttle, max_jobs = self._resources.max_parallel, self._run.site.slurm.max_jobs
        room = wanted
        if throttle and running + wanted > throttle:
            # A throttle holds for one array, so a second one has to wait for the first.
            room = 0 if active else min(wanted, slurm.max_array_size())
        # Two places are for follow-up jobs: the one that submits, and the next.
        return max(0, min(room, max_jobs - 2 - running)) if max_jobs else room

    def _queue_followup(self) -> str:
        self._ticket.followup = batch = Batch(name=self._name("followup"))
        self._sbatch(batch, None)
        assert batch.id
        return batch.id

    def _queue_arrays(self, tasks: list[str]) -> None:
        size, limited = slurm.max_array_size() if len(tasks) > 1 else 1, False
        while tasks and size:
            batch = Batch(
                name=self._name(self._stage.name), tasks=tasks[:size], gpus=self._resources.gpus_per_node or 0
            )
            self._ticket.arrays.append(batch)
            try:
                self._sbatch(batch, self._stage)
            except SlurmError as error:
                if not slurm.is_submit_limit(error):
                    raise
                self._ticket.arrays.pop()
                size, limited = len(batch.tasks) // 2, True
                continue
            tasks = [] if limited and self._resources.max_parallel else tasks[size:]

    def _sbatch(self, batch: Batch, stage: Stage | None) -> None:
        from submitit.core.utils import FailedJobError

        config, folder = self._run.site, str(self._run.path)
        self._ticket.save(self._run)
        executor = script.executor(config, stage, batch.name, self._resources.max_parallel)
        before = set(executor.folder.glob("*.pkl"))
        try:
            with script.submitting_environment(config, stage):
                if stage:
                    count = len(batch.tasks)
                    job = executor.map_array(run_task, [folder] * count, [stage.name] * count, batch.tasks)[0]
                else:
                    job = executor.submit(follow_up, folder)
        except FailedJobError as error:
            for pickle in set(executor.folder.glob("?" * 32 + ".pkl")) - before:
                pickle.unlink()
            raise SlurmError(f"SLURM refuses {batch.name}: {' '.join(str(error).split())}") from None
        batch.id = job.job_id.partition("_")[0]
        self._ticket.save(self._run)

    def _set_throttle(self, active: list[Batch]) -> None:
        arrays, throttle = [array for array in active if len(array.tasks) > 1], self._resources.max_parallel
        for number, array in enumerate(arrays):
            share = max(1, (throttle + number) // len(arrays)) if throttle else 0
            with contextlib.suppress(SlurmError):  # it complains of the array's finished tasks, and sets it anyway
                slurm.call("scontrol", "update", f"JobId={array.id}", f"ArrayTaskThrottle={share}")

    def _name(self, what: str) -> str:
        return script.job_name(self._run.site, what, secrets.token_hex(3))


def follow_up(run_dir: str) -> None:
    """The follow-up job."""
    log_to_stderr()
    for tries_left in reversed(range(_FOLLOWUP_TRIES)):
        try:
            run = RunFolder(Path(run_dir))
            if _was_cancelled(Survey(run), os.environ["SLURM_JOB_ID"]):
                sys.exit("this job was cancelled")
            submission = advance(run)
            if submission.followup_id is None:
                log.info(
                    "nothing to queue: %s",
                    f"{submission.stage} has stopped" if submission.stage else "complete",
                )
            sys.exit(0)
        except SlurmError as error:  # controllers restart
            log.error("error: %s", error)
            if slurm.is_submit_limit(error):
                with contextlib.suppress(SlurmError):  # coming back later needs no further place in the queue
                    slurm.call("scontrol", "requeue", os.environ["SLURM_JOB_ID"])
                    sys.exit(script.RETRY)
            time.sleep(30 * bool(tries_left))
    sys.exit(1)


def _was_cancelled(survey: Survey, job: str) -> bool:
    """The follow-up job uses the seconds after a preemption to finish, since some sites would not requeue it."""
    if job not in survey.queue or survey.queue[job].state != "COMPLETING":
        return False
    return [row.state for row in survey.accounted or [] if row.job == job][-1:] != ["PREEMPTED"]


def cancel(run: RunFolder) -> int:
    """Return how many jobs were cancelled."""
    while not Ticket(number=len(read_tickets(run)), kind="cancel", closed=True).claim(run):
        pass
    jobs = [job for job, queued in Survey(run).queue.items() if queued.active]
    _cancel(sorted({job.partition("_")[0] for job in jobs}))
    return len(jobs)


def _cancel(jobs: list[str]) -> None:
    if others := [job for job in jobs if job != os.environ.get("SLURM_JOB_ID")]:
        slurm.call("scancel", "--quiet", *others)
