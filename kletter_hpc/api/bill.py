"""The bill: what a run would still translate, and what that would cost."""

import math

from pydantic import BaseModel

from kletter_hpc.cluster import script
from kletter_hpc.cluster.spending import PAPER_GPU_HOURS_PER_TOKEN
from kletter_hpc.cluster.survey import survey_if_possible
from kletter_hpc.cluster.usage import attempts_usage
from kletter_hpc.common.logs import duration
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph
from kletter_hpc.stages.prepare.estimate import Size, estimate_steps, known_steps
from kletter_hpc.stages.prepare.shards import find_index, index_path
from kletter_hpc.stages.quality.projection import teacher_gpu_hours
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE


class Bill(BaseModel):
    """The result of a dry run. Its text is what `--dry-run` prints."""

    steps: dict[str, Size]
    """The rows and source tokens of the input, and what is left of them after each key of [input] that is set."""
    basis: str
    """A sentence that says which of those figures are counted and which are estimated."""
    shards: int
    shards_left: int
    tokens_left: int
    gpu_hours: float
    """The estimated GPU-hours of translating what is left."""
    gpu_hours_basis: str
    teacher_gpu_hours: float | None
    """The estimated GPU-hours of having the teacher score what is left, once a pilot has measured its rate."""
    gpu_hours_spent: float
    max_gpu_hours: float | None
    days: float
    tasks_at_once: int

    def __str__(self) -> str:
        names = [name if name == "input" else f"after {name}" for name in self.steps]
        lines = [
            f"{name + ':':19}{size.rows:>15,} rows {size.tokens:>19,} tokens"
            for name, size in zip(names, self.steps.values(), strict=True)
        ]
        lines += [
            f"shards: {self.shards:,}, of which {self.shards_left:,} to translate, with {self.tokens_left:,} tokens",
            f"GPU-hours: {self.gpu_hours:,.2f}, estimated from {self.gpu_hours_basis}",
            f"days: {self.days:,.2f} ({duration(86_400 * self.days)}) with {self.tasks_at_once:,} tasks at once, "
            "estimated likewise, without time in the queue",
        ]
        if self.teacher_gpu_hours:
            lines.append(
                f"GPU-hours of the teacher: {self.teacher_gpu_hours:,.2f}, estimated from the pilot's measured rate"
            )
        if self.max_gpu_hours:
            left = max(0, self.max_gpu_hours - self.gpu_hours_spent)
            enough = "enough" if left >= self.gpu_hours else f"enough for about {left / self.gpu_hours:.0%} of that"
            lines.append(f"run.max_gpu_hours leaves {left:,.2f} GPU-hours, which is {enough}")
        return "\n".join([*lines, self.basis])


def make_bill(run: RunFolder, goal: Goal) -> Bill:
    """Return the bill, from the index as far as it is made, and otherwise from a sample of the input."""
    state, index = Graph(run, goal).states[TRANSLATE.name], find_index(run)
    planned = index.shards if index else {}
    steps, basis = known_steps(run, index) if index and index_path(run, -1).exists() else estimate_steps(run, index)
    new_tokens = max(0, list(steps.values())[-1].tokens - (index.tokens if index else 0))
    new_shards = math.ceil(new_tokens / run.config.translate.shard_tokens)
    sizes = [planned[task].tokens for task in state.asked if task not in state.done | state.restorable]
    sizes += [new_tokens // max(new_shards, 1)] * min(new_shards, (goal.shards or 1 << 62) - len(state.asked))
    sizes = sizes if TRANSLATE in goal.stages(run) else []

    resources, usages = script.resources(run.config, TRANSLATE.needs), attempts_usage(survey_if_possible(run)[0])
    attempts = [usage for usage in usages if usage.stage == TRANSLATE.name]
    gpus = max([resources.gpus_per_node or run.config.engine.gpus, *(usage.gpus for usage in attempts[-1:])])
    if tokens_done := sum(usage.source_tokens for usage in attempts):
        # sacct counts whole seconds, so their sum may be 0.
        seconds = sum(sizes) * max(sum(usage.seconds for usage in attempts), 1) / tokens_done
        rate = "this run's measured rate, start-up included"
    else:
        seconds = sum(sizes) * 3600 * PAPER_GPU_HOURS_PER_TOKEN / max(gpus, 1)
        rate = "the paper's rate on B200s; a trial with --shards 1 measures yours"
    at_once = max(1, min(len(sizes), resources.max_parallel or len(sizes)) if run.config.names_a_cluster else 1)
    return Bill(
        steps=steps,
        basis=basis,
        shards=len(planned) + new_shards,
        shards_left=len(sizes),
        tokens_left=sum(sizes),
        gpu_hours=gpus * seconds / 3600,
        gpu_hours_basis=rate,
        teacher_gpu_hours=teacher_gpu_hours(run),
        gpu_hours_spent=sum(usage.gpu_hours for usage in usages),
        max_gpu_hours=run.config.run.max_gpu_hours,
        days=math.ceil(len(sizes) / at_once) * seconds / max(len(sizes), 1) / 86_400,
        tasks_at_once=at_once,
    )
