"""Finding on the login node what would otherwise fail after hours in the queue."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.selftest import check_environment
from kletter_hpc.common.errors import KletterError
from kletter_hpc.config import Config
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.runner.goal import Goal
from kletter_hpc.stages.prepare.estimate import estimate_size
from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.stages.translate.worker import try_engine
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Needs, Stage

# Per byte of source text: the prepared rows and the output, both compressed, and a running shard's journal.
_STORED, _JOURNAL = 1.0, 1.5


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


Check = Callable[[], list[str] | str]
"""Returns what it found in order, or a list of warnings, or raises."""


def examine(run: Folder, goal: Goal, *, thorough: bool, on_slurm: bool = True) -> Iterator[Finding]:
    checks: dict[str, Check] = {}
    stages = goal.stages(run)
    translating = run if isinstance(run, RunFolder) and any(stage.useful_tokens for stage in stages) else None
    if on_slurm:
        jobs = {stage.name: stage.needs for stage in stages} | {"followup": script.FOLLOWUP}
        checks |= {f"slurm.{name}": partial(_accepted, run.config, needs, name) for name, needs in jobs.items()}
        if translating:
            checks["GPUs"] = partial(_gpus, translating.config)
    checks |= {f"interpreter of {stage.name}": partial(_interpreter, run, stage, thorough) for stage in stages}
    if thorough and translating:
        checks["disk"] = partial(_disk, translating)
        if translating.config.engine.is_remote:
            checks["endpoint"] = partial(try_engine, translating.settings)
    for subject, check in checks.items():
        try:
            found = check()
        except KletterError as error:
            yield Finding("error", subject, str(error))
            continue
        if isinstance(found, str):
            yield Finding("ok", subject, found)
        else:
            yield from (Finding("warning", subject, warning) for warning in found)


def _accepted(config: SiteConfig, needs: Needs, name: str) -> str:
    for command in ("sbatch", "srun", "squeue", "scontrol", "scancel"):
        if not shutil.which(command):
            raise slurm.not_installed(command)
    own = script.resources(config, needs)
    asked = f"partition {own.partition or '(default)'}, {own.gpus_per_node or 0} GPUs, {own.cpus} cores"
    try:
        with script.submitting_environment(config, needs):
            slurm.call("sbatch", "--test-only", input=script.script_text(config, needs, name))
    except slurm.SlurmError as error:
        # These pass by themselves, and a real sbatch waits them out.
        if not slurm.is_submit_limit(error) and not re.search("Required node not available|nodes are busy", str(error)):
            raise KletterError(f"SLURM refuses a job with {asked}: {error}") from None
    return f"SLURM accepts {asked}"


def _gpus(config: Config) -> list[str] | str:
    allocated, used = script.resources(config, TRANSLATE.needs).gpus_per_node, config.engine.gpus
    if allocated is None or allocated == used:
        return f"the engine uses {used}"
    if allocated < used:
        raise KletterError(f"the engine's layout needs {used} GPUs, but slurm.gpus_per_node is {allocated}")
    return [f"each task is given {allocated} GPUs (slurm.gpus_per_node), but its engine uses {used} of them"]


def _interpreter(run: Folder, stage: Stage[Any], thorough: bool) -> list[str] | str:
    own = script.resources(run.config, stage.needs)
    python = script.interpreter(run.config, own)
    if own.in_srun_container:
        return ["it is inside a container that srun starts, so it cannot be tried here"]
    if not own.python and not own.container:
        return check_environment(run, stage.name, thorough) or python
    command = f"{python} -m kletter_hpc.cluster.selftest {stage.name}{' thorough' * thorough}"
    # Set-up lines may do things meant for a compute node, so they run only if the interpreter needs them.
    for setup in ([], own.setup) if own.setup else ([],):
        done = subprocess.run(
            ["bash", "-c", "\n".join([*setup, command])],
            input=run.settings.encode().decode(), cwd=run.config.folder, capture_output=True, text=True,
        )  # fmt: skip
        if done.returncode == 0 and done.stdout.rstrip().endswith("}"):
            result = json.loads(done.stdout.splitlines()[-1])
            if result["version"] != version("kletter-hpc"):
                raise KletterError(f"{python} has kletter-hpc {result['version']}, not {version('kletter-hpc')}")
            return result["warnings"] or python
    cause = (done.stderr.strip().splitlines() or ["no output"])[-1]
    raise KletterError(f"{python} cannot run it: {cause}")


def _disk(run: RunFolder) -> list[str] | str:
    folder = next(path for path in (run.path, *run.path.parents) if path.exists())
    if not os.access(folder, os.W_OK):
        raise KletterError(f"{folder} cannot be written")
    size, index = estimate_size(run.settings), find_index(run)
    left = 1 - len(run.committed(TRANSLATE.name)) / len(index.shards) if index else 1
    shards = max(1, size.tokens / run.config.translate.shard_tokens)
    running = min(1, (script.resources(run.config, TRANSLATE.needs).max_parallel or shards) / shards)
    needed, free = size.text_bytes * left * (_STORED + _JOURNAL * running), shutil.disk_usage(folder).free
    message = f"the run needs an estimated {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free"
    if needed > free:
        raise KletterError(message)
    return f"{message} (quotas are not seen)"
