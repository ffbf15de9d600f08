"""Checks on the login node that find what would otherwise fail after hours in the queue."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from kletter_hpc.cluster import script, slurm
from kletter_hpc.cluster.selftest import check_environment
from kletter_hpc.common.errors import KletterError
from kletter_hpc.config import Config
from kletter_hpc.config.engine import EngineConfig
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.runner.goal import Goal
from kletter_hpc.stages.prepare.estimate import estimate_size
from kletter_hpc.stages.prepare.records import STEPS
from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.stages.translate.worker import try_engine
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Needs, Stage

# These are bytes on disk per byte of source text. The first is for the prepared rows and the output, both compressed,
# and the second is for the journal of a running shard.
_STORED, _JOURNAL = 1.0, 1.5


class Finding(NamedTuple):
    """The result of one check of `kletter doctor`."""

    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


Check = Callable[[], list[str] | str]
"""A check returns a message if all is well, or a list of warnings. It raises a KletterError if it fails."""


def examine(run: Folder, goal: Goal, *, thorough: bool, on_slurm: bool = True) -> Iterator[Finding]:
    """Yield the findings for the goal's stages. `thorough` adds slow checks, such as of the disk and the endpoint."""
    checks: dict[str, Check] = {}
    stages = goal.stages(run)
    translating = run if isinstance(run, RunFolder) and any(stage.useful_tokens for stage in stages) else None
    if on_slurm:
        jobs = {stage.name: stage.needs for stage in stages} | {"followup": script.FOLLOWUP}
        checks |= {f"slurm.{name}": partial(_check_sbatch, run.config, needs, name) for name, needs in jobs.items()}
        if translating:
            checks["GPUs"] = partial(_check_gpus, translating.config)
    checks |= {f"interpreter of {stage.name}": partial(_check_interpreter, run, stage, thorough) for stage in stages}
    if thorough and translating:
        checks["disk"] = partial(_check_disk, translating)
        if _can_try_here(engine := translating.config.engine):
            checks["endpoint" if engine.is_remote else "engine"] = partial(try_engine, translating.settings)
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


def _can_try_here(engine: EngineConfig) -> bool:
    """Return whether the engine can answer on the login node: it needs no GPU, and its library is installed here."""
    return not engine.gpus and (not engine.extra or bool(find_spec(engine.extra[0])))


def _check_sbatch(config: SiteConfig, needs: Needs, name: str) -> str:
    for command in ("sbatch", "srun", "squeue", "scontrol", "scancel"):
        if not shutil.which(command):
            raise slurm.not_installed(command)
    resources = script.resources(config, needs)
    asked = (
        f"partition {resources.partition or '(default)'}, {resources.gpus_per_node or 0} GPUs, {resources.cpus} cores"
    )
    try:
        with script.submitting_environment(config, needs):
            slurm.call("sbatch", "--test-only", input=script.script_text(config, needs, name))
    except slurm.SlurmError as error:
        # A full queue and busy nodes are temporary, and a real submission waits for them.
        if not slurm.is_submit_limit(error) and not re.search("Required node not available|nodes are busy", str(error)):
            raise KletterError(f"SLURM refuses a job with {asked}: {error}") from None
    return f"SLURM accepts {asked}"


def _check_gpus(config: Config) -> list[str] | str:
    allocated, used = script.resources(config, TRANSLATE.needs).gpus_per_node, config.engine.gpus
    if allocated is None or allocated == used:
        return f"the engine uses {used} GPUs"
    if allocated < used:
        raise KletterError(f"the engine's layout needs {used} GPUs, but slurm.gpus_per_node is {allocated}")
    return [f"each task is given {allocated} GPUs (slurm.gpus_per_node), but its engine uses {used} of them"]


def _check_interpreter(run: Folder, stage: Stage[Any], thorough: bool) -> list[str] | str:
    resources = script.resources(run.config, stage.needs)
    python = script.interpreter(run.config, resources)
    if resources.in_srun_container:
        return ["it is inside a container that srun starts, so it cannot be tried here"]
    if not resources.python and not resources.container:
        return check_environment(run, stage.name, thorough) or python
    command = f"{python} -m kletter_hpc.cluster.selftest {stage.name}{' thorough' if thorough else ''}"
    # Set-up lines may do things meant for a compute node, so they run only if the interpreter needs them.
    for setup in ([], resources.setup) if resources.setup else ([],):
        process = subprocess.run(
            ["bash", "-c", "\n".join([*setup, command])],
            input=run.settings.encode().decode(), cwd=run.config.folder, capture_output=True, text=True,
        )  # fmt: skip
        if process.returncode == 0 and process.stdout.rstrip().endswith("}"):
            result = json.loads(process.stdout.splitlines()[-1])
            if result["version"] != version("kletter-hpc"):
                raise KletterError(f"{python} has kletter-hpc {result['version']}, not {version('kletter-hpc')}")
            return result["warnings"] or python
    cause = (process.stderr.strip().splitlines() or ["no output"])[-1]
    raise KletterError(f"{python} cannot run it: {cause}")


def _check_disk(run: RunFolder) -> list[str] | str:
    folder = next(path for path in (run.path, *run.path.parents) if path.exists())
    if not os.access(folder, os.W_OK):
        raise KletterError(f"{folder} cannot be written")
    index, present = (
        find_index(run),
        [f for f in run.settings.input_files if (run.settings.input_root / f.name).exists()],
    )
    size = estimate_size(run.settings, present)
    tokens = size.steps[STEPS[-1]].tokens
    share_left = 1 - len(run.committed(TRANSLATE.name)) / len(index.shards) if index else 1
    shards = max(1, tokens / run.config.translate.shard_tokens)
    share_running = min(1, (script.resources(run.config, TRANSLATE.needs).max_parallel or shards) / shards)
    needed, free = (
        tokens * size.characters_per_token * share_left * (_STORED + _JOURNAL * share_running),
        shutil.disk_usage(folder).free,
    )
    message = f"the run needs an estimated {needed / 1e9:,.1f} GB, and {folder} has {free / 1e9:,.1f} GB free"
    if needed > free:
        raise KletterError(message)
    return f"{message} (a disk quota may allow less)"
