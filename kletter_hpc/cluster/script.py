"""The batch scripts: what submitit is told, and the shell around its command."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kletter_hpc.cluster.endings import endings_folder
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config import Config
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.config.slurm import Resources, minutes
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage

if TYPE_CHECKING:
    import submitit

RETRY = 75
"""The exit status by which a task asks its batch script for a requeue."""


def log_folder(config: SiteConfig) -> Path:
    return config.path(config.slurm.logs) / config.run_dir.name


def job_log(config: SiteConfig, job: str) -> Path:
    """What a job prints before and after its task."""
    return log_folder(config) / "slurm" / f"{job}_0_log.out"


def job_name(config: SiteConfig, what: str, token: str = "") -> str:
    return "-".join(
        filter(None, ["kletter", what, re.sub(r"[^\w.]", "_", config.run_dir.name, flags=re.A)[:24], token])
    )


def resources(config: SiteConfig, stage: Stage | None) -> Resources:
    """Of a stage's tasks or, for None, of the follow-up job."""
    own = config.slurm.resources(stage.name if stage else "followup", bool(stage and stage.uses_gpus))
    if stage and stage.name == "trial" and isinstance(config, Config):
        own.gpus_per_node = config.trial_gpus
        if config.engine.kind == "openai":
            own.max_parallel = 1  # side by side, candidates would share their endpoint
    if own.gpus_per_node is None and not asks_for_gpus_raw(own):
        own.gpus_per_node = config.gpus
    own.cpus = own.cpus or 4 * max(1, own.gpus_per_node or config.gpus * bool(stage and stage.uses_gpus))
    return own


def asks_for_gpus_raw(own: Resources) -> bool:
    return any(key.startswith("gpus") or (key == "gres" and "gpu" in str(value)) for key, value in own.sbatch.items())


def interpreter(config: SiteConfig, own: Resources) -> str:
    python = own.python or ("python" if own.container else sys.executable)
    path = str(config.path(python)) if "/" in python else python
    return f"{own.container or ''} {shlex.quote(path)}".strip()


def executor(
    config: SiteConfig, stage: Stage | None, name: str, throttle: int | None = None
) -> "submitit.SlurmExecutor":
    import submitit

    own, folder = resources(config, stage), log_folder(config) / "slurm"
    if re.search(r"[%\\\n]", str(folder)):
        raise KletterError(f"SLURM would misread the % or \\ in {folder}; set slurm.logs or run.dir to another name")
    options: dict[str, Any] = {"requeue": True, "chdir": str(config.folder)}
    # Also for sites whose default is not to requeue. A time of 0 is no limit.
    limit = minutes(own.time or 0)
    if stage is None:
        # It is queued before the tasks that it will wait for, and carries on by itself if they never are.
        options["begin"] = "now+600"
    result = submitit.SlurmExecutor(folder, python=interpreter(config, own))
    result.update_parameters(
        job_name=name,
        partition=own.partition,
        account=own.account,
        qos=own.qos,
        constraint=own.constraint,
        time=own.time,
        mem=own.memory,
        wckey=None,
        nodes=config.nodes(stage.name) if stage else 1,
        ntasks_per_node=1,
        cpus_per_task=own.cpus,
        gpus_per_node=None if asks_for_gpus_raw(own) else own.gpus_per_node or None,
        array_parallelism=throttle or sys.maxsize,
        signal_delay_s=max(1, int(min(30, 5 * limit or 30))),
        stderr_to_stdout=True,
        use_srun=stage is not None,
        # Since SLURM 22.05 srun does not inherit the cores of its job.
        srun_args=[
            "--cpu-bind=none",
            "--export=ALL",
            f"--cpus-per-task={own.sbatch.get('cpus-per-task', own.cpus)}",
            *(own.srun or []),
        ],
        setup=[_shell("before.sh", config), *(own.setup or [])],
        teardown=[_shell("after.sh", config)] if stage else None,
        additional_parameters={key: value for key, value in (options | own.sbatch).items() if value is not False},
    )
    return result


def script_text(config: SiteConfig, stage: Stage | None, tasks: int = 1) -> str:
    own = executor(
        config,
        stage,
        job_name(config, stage.name if stage else "followup"),
        resources(config, stage).max_parallel,
    )
    if tasks > 1:
        own.parameters["map_count"] = tasks
    return own._make_submission_file_text(own._submitit_command_str, "")  # submitit has no public way to show it


def _shell(name: str, config: SiteConfig) -> str:
    folder = shlex.quote(str(endings_folder(RunFolder(config.run_dir))))
    return (TEMPLATES / "slurm" / name).read_text().replace("@ENDINGS@", folder).replace("@RETRY@", str(RETRY))


@contextmanager
def submitting_environment(config: SiteConfig, stage: Stage | None) -> Iterator[None]:
    """Hide the variables of the job that submits, and those by which sbatch would overrule the config."""
    own = resources(config, stage)
    given = {
        "PARTITION": own.partition,
        "ACCOUNT": own.account,
        "QOS": own.qos,
        "CONSTRAINT": own.constraint,
        "TIMELIMIT": own.time,
    }
    names = {f"SBATCH_{name}" for name, value in given.items() if value} | {
        "SBATCH_JOB_NAME",
        "SBATCH_CLUSTERS",  # the other commands would not see the jobs; SLURM_CLUSTERS serves all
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
