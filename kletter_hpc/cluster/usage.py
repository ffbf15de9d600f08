"""Working out what each attempt cost, from SLURM's accounting where there is one and from heartbeats otherwise."""

from collections import defaultdict

from kletter_hpc.cluster.endings import outcome
from kletter_hpc.cluster.slurm import AccountedAttempt
from kletter_hpc.cluster.survey import Survey, survey_if_possible
from kletter_hpc.runner.kinds import kind_of
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Heartbeat
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.usage import AttemptUsage, Snapshot


def attempts_usage(survey: Survey) -> list[AttemptUsage]:
    """Return the time, GPUs and tokens of every attempt of a run, oldest first."""
    name, stages = str(survey.run.path), kind_of(survey.run).stages
    on_gpus = {stage.name for stage in stages.values() if stage.needs.gpus}
    beats: dict[str | None, list[Heartbeat]] = defaultdict(list)
    for beat in (beat for stage in stages for beat in survey.heartbeats(stage)):
        beats[beat.place.job].append(beat)
    tasks = dict.fromkeys(survey.followups(), ("followup", "", 0))
    ours = {ticket.number for ticket in survey.tickets}
    for ticket in survey.all_tickets:
        for array in ticket.arrays:
            # A copy counts only those of the original's jobs that had begun when it was made.
            jobs = ((task, job) for task, job in array.jobs().items() if ticket.number in ours or job in beats)
            tasks |= {job: (ticket.stage or ticket.kind, task, array.gpus) for task, job in jobs}
    usages = []
    rows: dict[str, list[AccountedAttempt]] = defaultdict(list)
    for row in survey.accounted or []:
        if row.start and row.job in tasks:
            rows[row.job].append(row)
    for job, job_rows in rows.items():
        stage, task, requested = tasks[job]
        # SLURM 22.05 does not number a job's attempts, so each heartbeat goes to the row that began nearest.
        matched = {min(job_rows, key=lambda r: abs((r.start or 0) - b.place.started)): b for b in reversed(beats[job])}
        for row in job_rows:
            found = matched.get(row)
            ending = survey.endings.get((job, found.place.restart)) if found else None
            done = not found and stage not in stages and row.state == "COMPLETED"
            gpus = row.gpus if row.gpus is not None else found.place.gpus if found else requested
            ended = "done" if done else outcome(found, ending, row.state)
            usage = AttemptUsage(name, stage, task, job, row.node, ended, row.start or 0, row.seconds, gpus, "sacct")
            usages.append(_split_into_phases(usage, found, stage in on_gpus))
        beats[job] = [beat for beat in beats[job] if beat not in matched.values()]
    for beat in (beat for unmatched in beats.values() for beat in unmatched):
        place = beat.place
        ending = survey.endings.get((place.job or "", place.restart))
        seconds = max(beat.updated, ending.time if ending else 0) - place.started
        ended = outcome(beat, ending, None)
        usage = AttemptUsage(
            name,
            beat.stage,
            beat.task,
            place.job,
            place.node,
            ended,
            place.started,
            seconds,
            place.gpus,
            "heartbeats",
        )
        usages.append(_split_into_phases(usage, beat, beat.stage in on_gpus))
    for each_stage in stages.values():
        if each_stage.useful_tokens:
            if each_stage.name not in survey.run.manifests:
                each_stage.load_manifests(survey.run, survey.run.committed(each_stage.name))
            manifests = survey.run.manifests[each_stage.name].items()
            _count_tokens_once(
                usages, {(each_stage.name, task): each_stage.useful_tokens(each) for task, each in manifests}
            )
    return sorted(usages, key=lambda usage: usage.start)


def save_snapshot(run: Folder) -> None:
    """Save the usage of all attempts in the run folder, so that the report can read it without asking SLURM."""
    files.replace(run.usage_path, Snapshot(attempts=attempts_usage(survey_if_possible(run)[0])).encode())


def _split_into_phases(usage: AttemptUsage, beat: Heartbeat | None, uses_engine: bool) -> AttemptUsage:
    """Fill in how much of an attempt's time was start-up and how much was lost, and its tokens."""
    if beat is None:
        usage.startup_seconds = usage.seconds if usage.outcome == "running" else 0
        usage.lost_seconds = usage.seconds if usage.outcome not in ("running", "done") else 0
        return usage
    ready = beat.ready or (beat.updated if uses_engine else usage.start)
    usage.startup_seconds = min(max(ready - usage.start, 0), usage.seconds)
    if usage.outcome not in ("running", "done"):
        saved_until = beat.updated - beat.unsaved_seconds if beat.new_units else usage.start
        usage.lost_seconds = min(
            max(usage.start + usage.seconds - saved_until, 0), usage.seconds - usage.startup_seconds
        )
    usage.useful_tokens, usage.source_tokens = max(beat.useful_tokens, 0), beat.new_units
    return usage


def _count_tokens_once(usages: list[AttemptUsage], shard_tokens: dict[tuple[str, str], int]) -> None:
    """Scale the attempts' useful tokens so that they add up to the exact count in each shard's manifest.

    Heartbeats are not exact: two live attempts translate the same chunks, and a killed one misses its last second.
    """
    by_shard = defaultdict(list)
    for usage in usages:
        if (usage.stage, usage.task) in shard_tokens:
            by_shard[usage.stage, usage.task].append(usage)
    for task, attempts in by_shard.items():
        claimed = sum(usage.useful_tokens for usage in attempts)
        for usage in attempts:
            usage.useful_tokens = shard_tokens[task] * (usage.useful_tokens / claimed if claimed else 1 / len(attempts))
