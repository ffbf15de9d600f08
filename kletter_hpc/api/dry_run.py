"""Showing the batch scripts that a submission would queue."""

from kletter_hpc.cluster import script, slurm
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE


def batch_scripts(run: RunFolder, goal: Goal, shards: int) -> str:
    """Return the script of each stage that has work left, if so many shards are still to be translated."""
    config, states = run.config, Graph(run, goal).states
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
    return "\n".join(scripts)
