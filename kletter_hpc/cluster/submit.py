"""Queueing the unfinished tasks of a run's first incomplete stage, and the follow-up job that queues the next ones."""

import contextlib
import logging
import os
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.batches import batch_name, cancel_jobs, sbatch, ticket_open
from kletter_hpc.cluster.endings import endings_folder, fails_throughout, followups_folder, forgive_giving_up
from kletter_hpc.cluster.job import run_task
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.spending import affordable, renew_budget
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.throttle import Throttle
from kletter_hpc.cluster.tickets import Batch, Ticket, last_goal, read_tickets
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Halted, Work
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.runner.upkeep import update
from kletter_hpc.store.folder import Folder

log = logging.getLogger(__name__)

_FOLLOWUP_TRIES = 8
_ENDING_SECONDS = 300


@dataclass
class Submission:
    """The tasks and jobs that one call has queued."""

    stage: str | None = None
    """The stage that is being worked on, or None if all that was asked for is complete."""
    tasks: list[str] = field(default_factory=list)
    job_ids: list[str] = field(default_factory=list)
    followup_id: str | None = None
    plan: str | None = None
    """The batch scripts and the estimates of a dry run."""


def advance(run: Folder, goal: Goal | None = None) -> Submission:
    """Queue the tasks that come next, and return what was queued.

    A goal means that the user is asking, so cancelled or stuck tasks get a new chance. Without one, the goal of the
    last submission holds.
    """
    deadline = time.monotonic() + _ENDING_SECONDS
    # A job that is ending may be cancelled or about to be requeued. Only a cancelled one must be queued again, so this
    # waits until it is clear which.
    while goal and time.monotonic() < deadline and any(job.state == "COMPLETING" for job in Survey(run).queue.values()):
        time.sleep(2)
    while (submission := _try_to_advance(run, goal)) is None:
        time.sleep(0.5)
    return submission


def _try_to_advance(run: Folder, asked: Goal | None) -> Submission | None:
    """Queue the next tasks. Return None if another process has interfered, so that the caller tries again."""
    survey = Survey(run)
    if survey.tickets and survey.tickets[-1].in_progress:
        return None
    goal = asked or last_goal(survey.tickets)
    waiting_followups = [
        job for job in survey.followups() if job in survey.queue and survey.queue[job].state == "PENDING"
    ]
    spending = renew_budget(survey, on_slurm=True) if run.config.run.max_gpu_hours else None
    if (work := update(run, goal, thorough=bool(asked))) is None:
        if not asked:
            cancel_jobs(waiting_followups)
        return Submission()
    stage = work.stage
    if survey.cancelled and not asked:
        return Submission(stage.name)
    ticket = Ticket(kind="submit" if asked else "followup", until=goal.until, shards=goal.shards, stage=stage.name)
    states, states_to_queue = survey.states(stage, work.tasks), {"waiting"}
    if asked:
        forgive_giving_up(run)
        states_to_queue, jobs = {"waiting", "stuck", "cancelled"}, survey.jobs_by_task(stage.name)
        ticket.forgiven = [job for task in work.tasks for job in jobs[task] if not survey.is_active(job)]
    elif work.needs.gpus and fails_throughout(run, stage.name):
        states_to_queue = set()
    wanted = [task for task in work.tasks if states[task].state in states_to_queue]
    if spending and stage.useful_tokens and not work.restoring:
        active = [task for task in work.tasks if states[task].state in ("running", "queued")]
        wanted = affordable(survey, spending, stage, active, wanted)
    if not wanted and not survey.active_arrays():
        if any(state.state == "done" for state in states.values()):
            return None  # It committed a moment ago.
        if not asked:
            cancel_jobs(waiting_followups)
            return Submission(stage.name)
        raise KletterError(f"`kletter run` is working on the last tasks of {stage.name}; submit when it has ended")
    ticket.restoring = work.restoring
    if not ticket.claim(run, survey.all_tickets):
        return None
    with ticket_open(run, ticket):
        _queue(survey, ticket, work._replace(tasks=wanted), waiting_followups)
    queued = [task for array in ticket.arrays for task in array.tasks]
    followup = ticket.followup.id if ticket.followup else waiting_followups[-1]
    return Submission(stage.name, queued, [array.id for array in ticket.arrays if array.id], followup)


def _queue(survey: Survey, ticket: Ticket, work: Work, waiting_followups: list[str]) -> None:
    run, config = survey.run, survey.run.config
    for folder in (endings_folder(run), followups_folder(run)):
        folder.mkdir(parents=True, exist_ok=True)
    # The follow-up goes first, so that a submit limit can cut the array short but never the run.
    if waiting_followups:
        followup = waiting_followups[-1]
    else:
        ticket.followup = Batch(name=batch_name(config, "followup"))
        followup = sbatch(
            run, ticket, ticket.followup, script.FOLLOWUP, lambda executor: executor.submit(follow_up, str(run.path))
        )

    throttle = Throttle(survey, work, script.resources(config, work.needs).max_parallel)
    already_queued = throttle.jobs
    # Two places in the queue are for follow-up jobs: the one that submits, and the next.
    tasks = work.tasks[: max(0, config.slurm.max_jobs - 2 - already_queued)] if config.slurm.max_jobs else work.tasks
    cut_short = _queue_arrays(run, ticket, work._replace(tasks=tasks), throttle) or len(tasks) < len(work.tasks)
    queued = sum(len(array.tasks) for array in ticket.arrays)
    throttle.apply(may_have_changed=ticket.kind == "submit")
    if dependency := throttle.next_change(more_to_queue=queued < len(work.tasks) and not cut_short):
        try:
            slurm.call("scontrol", "update", f"JobId={followup}", f"Dependency={dependency}")
            slurm.call("scontrol", "update", f"JobId={followup}", "StartTime=now")
        except SlurmError as error:  # The job has started, or will within ten minutes, and then does this itself.
            log.info("the follow-up job %s keeps its start time: %s", followup, error)
    if Survey(run, ask_slurm=False).cancelled:
        raise KletterError("the run was cancelled meanwhile")
    log.info(
        "%s: %d queued%s, %d in the queue already, %d left for later; job %s carries on after them",
        work.stage.name, queued, "".join(f" as job {array.id}" for array in ticket.arrays), already_queued,
        len(work.tasks) - queued, followup,
    )  # fmt: skip


def _queue_arrays(run: Folder, ticket: Ticket, work: Work, throttle: Throttle) -> bool:
    """Queue arrays while the throttle has room, and return whether the site's submit limit stopped that."""
    tasks, limited = work.tasks, False
    size = slurm.max_array_size() if len(tasks) > 1 else 1
    gpus = script.resources(run.config, work.needs).gpus_per_node or 0
    while tasks and size and throttle.room != 0:
        batch = Batch(name=batch_name(run.config, work.stage.name), tasks=tasks[:size], gpus=gpus)
        arguments = zip(*((str(run.path), work.stage.name, task, work.restoring) for task in batch.tasks), strict=True)
        ticket.arrays.append(batch)
        try:
            sbatch(run, ticket, batch, work.needs, lambda each: each.map_array(run_task, *arguments)[0], throttle.room)  # noqa: B023
        except SlurmError as error:
            if not slurm.is_submit_limit(error):
                raise
            ticket.arrays.pop()
            size, limited = len(batch.tasks) // 2, True
            continue
        throttle.add(batch)
        tasks = tasks[size:]
    return limited


def follow_up(run_dir: str) -> None:
    """Do the work of the follow-up job. If this fails, its batch script requeues it."""
    log_to_stderr()
    job = os.environ["SLURM_JOB_ID"]
    for tries_left in reversed(range(_FOLLOWUP_TRIES)):
        try:
            run = folder_at(Path(run_dir))
            # A preempted follow-up job finishes in its grace time, since some sites would not requeue it.
            queued = Survey(run).queue.get(job)
            if queued and queued.state == "COMPLETING" and not slurm.was_preempted(job):
                sys.exit("this job was cancelled")
            if (submission := advance(run)).followup_id is None:
                log.info("nothing to queue: %s", f"{submission.stage} has stopped" if submission.stage else "complete")
            sys.exit(0)
        except Halted as problem:
            log.error("the run has stopped: %s", problem)
            sys.exit(0)
        except SlurmError as error:  # The controller may be restarting, so it is worth trying again.
            log.error("error: %s", error)
            if slurm.is_submit_limit(error):
                with contextlib.suppress(SlurmError):  # Coming back later needs no further place in the queue.
                    slurm.call("scontrol", "requeue", job)
                    sys.exit(script.RETRY)
            time.sleep(30 if tries_left else 0)
    sys.exit(1)


def cancel(run: Folder) -> int:
    """Cancel the folder's jobs, and return how many there were."""
    while not Ticket(kind="cancel", closed=True).claim(run, read_tickets(run)):
        pass
    jobs = [job for job, queued in Survey(run).queue.items() if queued.active]
    cancel_jobs(sorted({job.partition("_")[0] for job in jobs}))
    return len(jobs)
