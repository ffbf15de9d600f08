"""Working out a run's progress, cost and problems."""

from collections import Counter

from pydantic import BaseModel, Field

from kletter_hpc.cluster import script
from kletter_hpc.cluster.endings import fails_throughout, followup_failures
from kletter_hpc.cluster.survey import Survey, survey_if_possible
from kletter_hpc.cluster.tickets import last_goal
from kletter_hpc.cluster.usage import attempts_usage
from kletter_hpc.runner.graph import Graph, StageState
from kletter_hpc.runner.kinds import kind_of
from kletter_hpc.stages.quality.projection import teacher_gpu_hours
from kletter_hpc.stages.quality.stages import TEACHER
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.progress import Counts
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Heartbeat
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.usage import AttemptUsage, describe_source

_SLURM_SECONDS = 5


class Problem(BaseModel):
    """Something that keeps a task or a stage from finishing."""

    stage: str
    task: str = ""
    """The task's name, or an empty string if the problem concerns the whole stage."""
    cause: str
    job: str | None = None
    log: str | None = None


class Status(Counts):
    """A run's progress, cost and problems, as `kletter status` shows them."""

    run: str
    complete: bool = False
    stages: dict[str, dict[str, int]] = Field(default={})
    """The number of each stage's tasks that are done, running, queued, waiting, stuck or cancelled."""
    tokens_per_second: float = 0
    """The rate at which the running tasks produce tokens of accepted translations."""
    seconds_left: float | None = None
    """The estimated time until the translate stage ends, if as many tasks keep running."""
    gpu_hours: float = 0
    gpu_hours_source: str = ""
    max_gpu_hours: float | None = None
    gpu_hours_left: float | None = None
    """The GPU-hours that the translation still needs, estimated from this run's own rate."""
    teacher_gpu_hours_left: float | None = None
    """The GPU-hours that the teacher still needs to score every document, estimated from the pilot's rate."""
    problems: list[Problem] = Field(default=[])
    notes: list[str] = Field(default=[])


def run_status(run: Folder) -> Status:
    if not run.exists:
        if not files.names(run.path / "translated") and not files.names(run.path / "work"):
            return Status(run=str(run.path), notes=["This run has not started."])
        cause = "run.json is lost. `kletter run`, `submit` or `verify --repair` writes it again from the config"
        return Status(run=str(run.path), problems=[Problem(stage="", cause=cause)])
    survey, trouble = survey_if_possible(run, _SLURM_SECONDS)
    graph = Graph(run, last_goal(survey.tickets))
    usages = attempts_usage(survey)
    translating = next((name for name, state in graph.states.items() if state.stage.useful_tokens), "")
    beats = survey.heartbeats(translating) if translating else []
    status = Status(run=str(run.path), complete=True, **dict(kind_of(run).count(run, beats)))
    status.gpu_hours, status.gpu_hours_source = sum(usage.gpu_hours for usage in usages), describe_source(usages)
    status.max_gpu_hours = run.config.run.max_gpu_hours
    if trouble:
        status.notes.append(f"Jobs in the queue are not shown: {trouble}")
    for state in graph.states.values():
        _add_stage(status, survey, state)
    _estimate_remaining(status, beats, [usage for usage in usages if usage.stage == translating])
    if isinstance(run, RunFolder) and TEACHER.name in graph.states:
        status.teacher_gpu_hours_left = teacher_gpu_hours(run)
    _add_followup(status, survey)
    if not status.complete and survey.cancelled:
        status.notes.append(f"This run was cancelled. To resume, run {run.command}.")
    elif (
        not status.complete and not trouble and survey.tickets and not any(job.active for job in survey.queue.values())
    ):
        status.notes.append(f"None of this run's jobs is in the queue. To resume, run {run.command}.")
    return status


def _add_stage(status: Status, survey: Survey, state: StageState) -> None:
    name, run = state.stage.name, survey.run
    tasks = survey.states(state.stage, state.tasks if state.reached else [])
    status.stages[name] = dict(Counter(task.state for task in tasks.values()))
    status.complete &= (
        state.reached
        and state.done.union(state.impossible).issuperset(state.tasks)
        and not (state.problem or state.unpublished)
    )
    for task, why in list(state.impossible.items())[:1]:
        status.notes.append(f"The files of {name} {task} are lost, and {why}. Stages that need them will stop.")
    if state.problem:
        status.problems.append(Problem(stage=name, cause=state.problem))
    status.problems += [
        Problem(stage=name, task=task, cause=each.cause, job=each.job, log=each.log)
        for task, each in tasks.items()
        if each.cause
    ]
    if lost := len(state.restorable) or (len(state.strays) if state.stage.paid and not state.known else 0):
        status.notes.append(
            f"The side files of {lost:,} translated shards are lost. {run.command} rebuilds them without the engine."
        )
    elif state.unpublished and not state.problem:
        example = next(iter(state.unpublished.values())).published
        status.notes.append(f"Files such as {example} are missing. {run.command} links or rebuilds them.")
    if status.stages[name].get("stuck") and state.stage.needs.gpus and fails_throughout(run, name):
        status.notes.append(f"Several {name} tasks in a row have given up, so no further ones start.")


def _add_followup(status: Status, survey: Survey) -> None:
    followups, failures = survey.followups(), followup_failures(survey.run)
    for job in [job for job in followups if job in failures][-3:]:
        what, log = " and ".join(sorted(set(failures[job]))), str(script.job_log(survey.run.config, job))
        if job == followups[-1] and not survey.is_active(job) and not status.complete:
            cause = f"the job that queues the next stage has {what} {len(failures[job])} times, and is not tried again"
            status.problems.append(Problem(stage="followup", cause=cause, job=job, log=log))
        else:
            status.notes.append(f"The follow-up job {job} {what}, and was tried again. Its log is {log}")


def _estimate_remaining(status: Status, beats: list[Heartbeat], usages: list[AttemptUsage]) -> None:
    left = status.tokens.source - status.tokens.source_done
    live = [
        (beat, beat.updated - beat.ready) for beat in beats if beat.alive and beat.ready and beat.updated > beat.ready
    ]
    status.tokens_per_second = sum(beat.useful_tokens / seconds for beat, seconds in live)
    if rate := sum(beat.new_units / seconds for beat, seconds in live):
        status.seconds_left = left / rate
    if done := sum(usage.source_tokens for usage in usages):
        status.gpu_hours_left = left * sum(usage.gpu_hours for usage in usages) / done
