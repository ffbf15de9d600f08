"""Waiting for a run on the login node, and doing the follow-up job's work from there."""

import logging
import time
from collections import Counter

from kletter_hpc.cluster.endings import fails_throughout
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.submit import advance
from kletter_hpc.cluster.survey import Survey, TaskState
from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.runner.upkeep import update
from kletter_hpc.store.folder import Folder

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 60
_OUTAGE_SECONDS = 3600


def wait(run: Folder, goal: Goal) -> None:
    """Log the run's progress until the goal is reached. Raise an error if the run stops before that."""
    began = answered = time.monotonic()
    shown = ""
    while True:
        try:
            line = _poll(folder_at(run.path), goal)  # A later submit may have changed the stored config.
            answered = time.monotonic()
        except SlurmError as error:
            if time.monotonic() - answered > min(_OUTAGE_SECONDS, answered - began + 30):
                raise
            line = str(error)
        if line is None:
            return
        if line != shown:
            log.info("%s", shown := line)
        time.sleep(min(1 + (time.monotonic() - began) / 60, _LONGEST_PAUSE))


def _poll(run: Folder, goal: Goal) -> str | None:
    """Return a line of progress, or None once the goal is reached. Queue the next tasks if none is in the queue."""
    survey = Survey(run)
    if survey.tickets[-1].in_progress:
        return "another process is submitting"
    # A poll only reads, since it could otherwise overwrite what the follow-up job has just planned.
    if (work := Graph(run, goal).next_work() or update(run, goal)) is None:
        advance(run)  # This takes the follow-up job out of the queue.
        return None
    stage, states = work.stage, survey.states(work.stage, work.tasks)
    counts = Counter(state.state for state in states.values())
    followup = survey.queue.get(survey.followups()[-1]) if survey.followups() else None
    halted = survey.cancelled or (followup and followup.state == "CANCELLED")
    if not counts["running"] and not counts["queued"] and counts["done"] < len(states):
        if halted or not counts["waiting"] or (work.needs.gpus and fails_throughout(run, stage.name)):
            raise KletterError(_why_stopped(run, stage.name, states))
        if advance(run).stage is None and update(run, goal):
            raise KletterError(
                "a later `kletter submit` asked for less, and that is complete; submit again for the rest"
            )
    counts["done"] += len(stage.results(run))
    return f"{stage.name}: " + ", ".join(f"{count} {state}" for state, count in sorted(counts.items()) if count)


def _why_stopped(run: Folder, stage: str, states: dict[str, TaskState]) -> str:
    stuck = [
        f"\n  {stage} {task}: {each.cause} (log: {each.log})" for task, each in states.items() if each.state == "stuck"
    ]
    if not stuck:
        return f"the run was cancelled in {stage}; to resume, run {run.command}"
    examples = "".join(stuck[:5])
    return f"{len(stuck)} of {len(states)} unfinished tasks cannot progress; fix the cause and submit again:{examples}"
