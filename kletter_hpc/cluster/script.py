"""Building the batch scripts: the parameters for submitit, and the shell lines around its command."""

import math
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kletter_hpc.cluster.endings import endings_folder, followups_folder
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.config.slurm import Resources, minutes
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Needs

if TYPE_CHECKING:
    import submitit

FOLLOWUP = Needs(("followup",))
FOLLOWUP_TRIES = 4
RETRY = 75
"""The exit status by which a task asks its batch script for a requeue."""


def log_folder(config: SiteConfig) -> Path:
    return config.path(config.slurm.logs) / config.run_dir.name


def job_log(config: SiteConfig, job: str) -> Path:
    """Return the path of the log that holds what a job prints before and after its task."""
    return log_folder(config) / "slurm" / f"{job}_0_log.out"


def job_name(config: SiteConfig, what: str, token: str = "") -> str:
    return "-".join(
        filter(None, ["kletter", what, re.sub(r"[^\w.]", "_", config.run_dir.name, flags=re.A)[:24], token])
    )


def resources(config: SiteConfig, needs: Needs) -> Resources:
    """Return what a job asks for: the config's keys, with defaults for its GPUs and cores."""
    asked = config.slurm.resources(*needs.tables, uses_gpus=needs.gpus).model_copy(update=needs.overrides(config))
    if asked.gpus_per_node is None and not asks_for_gpus_raw(asked):
        asked.gpus_per_node = config.gpus
    asked.cpus = asked.cpus or 4 * max(1, asked.gpus_per_node or (config.gpus if needs.gpus else 0))
    return asked


def asks_for_gpus_raw(asked: Resources) -> bool:
    """Return whether the `sbatch` table asks for GPUs itself, with an option such as `gres`."""
    return any(key.startswith("gpus") or (key == "gres" and "gpu" in str(value)) for key, value in asked.sbatch.items())


def interpreter(config: SiteConfig, asked: Resources) -> str:
    """Return the shell words that start a job's Python, including its container."""
    python = asked.python or ("python" if asked.container else sys.executable)
    path = str(config.path(python)) if "/" in python else python
    return f"{asked.container or ''} {shlex.quote(path)}".strip()


def executor(config: SiteConfig, needs: Needs, name: str, throttle: int | None = None) -> submitit.SlurmExecutor:
    """Return a submitit executor for jobs with these needs. `throttle` limits an array's running tasks."""
    import submitit

    asked, folder = resources(config, needs), log_folder(config) / "slurm"
    if re.search(r"[%\\\n]", str(folder)):
        raise KletterError(f"SLURM would misread the % or \\ in {folder}; set slurm.logs or run.dir to another name")
    # Some sites do not requeue a job unless it asks for that.
    options: dict[str, Any] = {"requeue": True, "chdir": str(config.folder)}
    limit = minutes(asked.time or 0)  # A time of 0 means no limit.
    if needs is FOLLOWUP:
        # It is queued before the tasks that it will wait for, and carries on by itself if they never are.
        options["begin"] = "now+600"
    before = ["before.sh", "followup.sh"] if needs is FOLLOWUP else ["before.sh"]
    result = submitit.SlurmExecutor(folder, python=interpreter(config, asked))
    result.update_parameters(
        job_name=name,
        partition=asked.partition,
        account=asked.account,
        qos=asked.qos,
        constraint=asked.constraint,
        time=asked.time,
        mem=asked.memory,
        wckey=None,
        nodes=needs.nodes(config),
        ntasks_per_node=1,
        cpus_per_task=asked.cpus,
        gpus_per_node=None if asks_for_gpus_raw(asked) else asked.gpus_per_node or None,
        array_parallelism=throttle or sys.maxsize,
        signal_delay_s=max(1, int(min(30, 5 * limit or 30))),
        stderr_to_stdout=True,
        use_srun=needs is not FOLLOWUP,
        # Since SLURM 22.05 srun does not inherit the cores of its job.
        srun_args=[
            "--cpu-bind=none",
            "--export=ALL",
            f"--cpus-per-task={asked.sbatch.get('cpus-per-task', asked.cpus)}",
            *(asked.srun or []),
        ],
        setup=[*(_shell(name, config, limit) for name in before), *(asked.setup or [])],
        teardown=None if needs is FOLLOWUP else [_shell("after.sh", config, limit)],
        additional_parameters={key: value for key, value in (options | asked.sbatch).items() if value is not False},
    )
    return result


def script_text(config: SiteConfig, needs: Needs, what: str, tasks: int = 1) -> str:
    """Return the batch script that would be submitted for this many tasks."""
    maker = executor(config, needs, job_name(config, what), resources(config, needs).max_parallel)
    if tasks > 1:
        maker.parameters["map_count"] = tasks
    return maker._make_submission_file_text(maker._submitit_command_str, "")  # submitit has no public way to show it.


def _shell(name: str, config: SiteConfig, limit_minutes: float) -> str:
    """Return a shell template with its @PLACEHOLDERS@ filled in."""
    run = Folder(config.run_dir)
    values = {
        "ENDINGS": shlex.quote(str(endings_folder(run))),
        "FOLLOWUPS": shlex.quote(str(followups_folder(run))),
        "RETRY": str(RETRY),
        "TRIES": str(FOLLOWUP_TRIES),
        "SECONDS": str(60 * math.ceil(limit_minutes) - 15) if limit_minutes else "31536000",
    }
    return re.sub(r"@([A-Z]+)@", lambda match: values[match[1]], (TEMPLATES / "slurm" / name).read_text())


@contextmanager
def submitting_environment(config: SiteConfig, needs: Needs) -> Iterator[None]:
    """Hide the variables of the job that submits, and those by which sbatch would overrule the config."""
    asked = resources(config, needs)
    given = {
        "PARTITION": asked.partition,
        "ACCOUNT": asked.account,
        "QOS": asked.qos,
        "CONSTRAINT": asked.constraint,
        "TIMELIMIT": asked.time,
    }
    names = {f"SBATCH_{name}" for name, value in given.items() if value} | {
        "SBATCH_JOB_NAME",
        "SBATCH_CLUSTERS",  # squeue would not see such jobs. SLURM_CLUSTERS applies to all commands.
        "CUDA_VISIBLE_DEVICES",
    }
    kept = ("SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
    hidden = {
        name: os.environ.pop(name)
        for name in list(os.environ)
        if name in names or (name.startswith(("SLURM_", "SLURMD_", "SRUN_", "SUBMITIT_")) and not name.startswith(kept))
    }
    try:
        yield
    finally:
        os.environ.update(hidden)
