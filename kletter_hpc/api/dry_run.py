"""Describing what a submission would queue, and what it would cost."""

import math

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.usage import attempts_usage
from kletter_hpc.common.logs import duration
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph
from kletter_hpc.stages.prepare.estimate import estimate_size
from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE

# The paper took about 240,000 B200-hours for ClimbMix's 357B tokens.
_PAPER_TOKENS_PER_GPU_SECOND = 357e9 / 240_000 / 3600


def describe_submission(run: RunFolder, goal: Goal) -> str:
    """Return the text of a dry run: the batch scripts, the number of shards and the estimated cost."""
    config, states = run.config, Graph(run, goal).states
    if index := find_index(run):
        state = states[TRANSLATE.name]
        left = [task for task in state.asked if task not in state.done and task not in state.restorable]
        shards, tokens = len(left), sum(index.shards[task].tokens for task in left)
        lines = [f"shards: {len(index.shards):,}, of which {shards:,} to translate, with {tokens:,} source tokens"]
    else:
        tokens = estimate_size(run.settings).tokens
        total = max(1, math.ceil(tokens / config.translate.shard_tokens))
        shards = min(total, goal.shards or total)
        tokens = tokens * shards // total
        lines = [f"shards: about {total:,}, of which {shards:,} to translate, with {tokens:,} tokens (from a sample)"]
    if TRANSLATE in goal.stages(run):
        lines += _cost(run, shards, tokens)
    largest, scripts, translating = slurm.max_array_size(), [], False
    for stage in goal.stages(run):
        if stage is TRANSLATE:
            count, translating = shards, bool(shards)
        else:  # The tasks of the later stages are not known until the shards are translated.
            count = 1 if translating else len(set(states[stage.name].tasks) - states[stage.name].done)
        if count:
            scripts.append(
                f"# ---- {stage.name}\n{script.script_text(config, stage.needs, stage.name, min(count, largest))}"
            )
    if scripts:
        followup = script.script_text(config, script.FOLLOWUP, "followup")
        scripts.append(f"# ---- the follow-up job, which waits for each array (afterany)\n{followup}")
    return "\n".join([*scripts, *lines])


def _cost(run: RunFolder, shards: int, tokens: int) -> list[str]:
    resources = script.resources(run.config, TRANSLATE.needs)
    attempts = [usage for usage in attempts_usage(Survey(run)) if usage.stage == TRANSLATE.name]
    gpus = max([resources.gpus_per_node or run.config.engine.gpus, *(usage.gpus for usage in attempts[-1:])])
    if tokens_done := sum(usage.source_tokens for usage in attempts):
        rate = tokens_done / max(
            sum(usage.seconds for usage in attempts), 1
        )  # sacct counts whole seconds, so the sum may be 0.
        basis = "this run's measured rate, start-up included"
    else:
        rate = _PAPER_TOKENS_PER_GPU_SECOND * max(gpus, 1)
        basis = "the paper's rate on B200s; a trial with --shards 1 measures yours"
    parallel = max(1, min(shards, resources.max_parallel or shards))
    wall = math.ceil(shards / parallel) * tokens / max(shards, 1) / rate
    return [
        f"GPU-hours: {gpus * tokens / rate / 3600:,.2f}, estimated from {basis}",
        f"wall time: {duration(wall)} with {parallel:,} tasks at once, estimated likewise, without time in the queue",
    ]
