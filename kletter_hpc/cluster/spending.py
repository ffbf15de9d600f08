"""Working out what is left of run.max_gpu_hours, and queueing no more shards than that can finish."""

import contextlib
import logging
import time
from itertools import accumulate
from typing import Any, NamedTuple

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.shared_limit import spent_elsewhere, spent_here
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.usage import attempts_usage
from kletter_hpc.runner.goal import Goal
from kletter_hpc.store.budget import Budget, Sharing, read_budget, why_stopped, write_budget
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Stage
from kletter_hpc.store.usage import AttemptUsage

log = logging.getLogger(__name__)

PAPER_GPU_HOURS_PER_TOKEN = 240_000 / 357e9
"""The paper took about 240,000 B200-hours for ClimbMix's 357B source tokens."""
_KEPT_FOR_LATER_STAGES = 0.03
_CAUTION_BEFORE_MEASURING = 4


class Spending(NamedTuple):
    budget: Budget
    attempts: list[AttemptUsage]


def renew_budget(survey: Survey, on_slurm: bool, sharing: Sharing | None = None) -> Spending:
    """Store the limit with what has been spent by now. `sharing` replaces the stored list of other folders."""
    run, limit, now = survey.run, survey.run.config.run.max_gpu_hours, time.time()
    assert limit
    if sharing is None and (before := read_budget(run)):
        sharing = before.sharing
    elsewhere = spent_elsewhere(run, sharing)
    attempts, stages = attempts_usage(survey), [stage for stage in Goal().stages(run) if stage.needs.gpus]
    stages = [stage for stage in stages if _has_gpus(run, stage, on_slurm)]
    budget = Budget(
        limit=limit,
        stage_limits={
            stage.name: limit * (1 - _KEPT_FOR_LATER_STAGES)
            if stage.useful_tokens and stage is not stages[-1]
            else limit
            for stage in stages
        },
        spent=elsewhere + spent_here(run, attempts),
        elsewhere=elsewhere,
        time=now,
        sharing=sharing,
    )
    write_budget(run, budget)
    return Spending(budget, attempts)


def _has_gpus(run: Folder, stage: Stage[Any], on_slurm: bool) -> bool:
    return script.resources(run.config, stage.needs).gpus_per_node != 0 if on_slurm else run.config.gpus > 0


def measured_cost(attempts: list[AttemptUsage], stage: str) -> float | None:
    """Return the GPU-hours that a source token has cost in this stage, starts included, if any has been translated."""
    ours = [usage for usage in attempts if usage.stage == stage]
    tokens = sum(usage.source_tokens for usage in ours)
    return sum(usage.gpu_hours for usage in ours) / tokens if tokens else None


def affordable(
    survey: Survey, spending: Spending, stage: Stage[Any], active: list[str], wanted: list[str]
) -> list[str]:
    """Return the wanted shards that the limit is expected to pay for, after the active ones.

    If all started at once, the limit could stop every one of them halfway, and there would be nothing to release.
    """
    if (limit := spending.budget.stage_limits.get(stage.name)) is None:
        return wanted
    cost = measured_cost(spending.attempts, stage.name) or _CAUTION_BEFORE_MEASURING * PAPER_GPU_HOURS_PER_TOKEN
    done = {beat.task: beat.units_done for beat in survey.heartbeats(stage.name) if beat.units}
    left = {task.name: task.size - done.get(task.name, 0) for task in stage.planned(survey.run).values()}
    totals = accumulate(cost * left[task] for task in (*active, *wanted))
    count = max(1, sum(total <= limit - spending.budget.spent for total in totals)) - len(active)
    if count < len(wanted):
        log.info(
            "%d shards wait until it is known whether run.max_gpu_hours can pay for them", len(wanted) - max(count, 0)
        )
    return wanted[: max(count, 0)]


def cancel_waiting_tasks(run: Folder, stage: str) -> None:
    """Take a stopped stage's pending jobs out of the queue, since each would hold a node just to learn of the stop."""
    tickets = Survey(run, ask_slurm=False).tickets
    arrays = [array.id for ticket in tickets if ticket.stage == stage for array in ticket.arrays if array.id]
    if arrays and why_stopped(run, stage):
        with contextlib.suppress(slurm.SlurmError):
            slurm.call("scancel", "--quiet", "--state=PENDING", *arrays, timeout=10)
