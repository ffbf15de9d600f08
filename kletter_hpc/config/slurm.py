"""The [slurm] table and its overrides for single stages."""

import datetime
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from kletter_hpc.config.table import Table

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_RESERVED_OPTIONS = {
    "array",
    "job-name",
    "output",
    "error",
    "signal",
    "dependency",
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "wrap",
}
_GPU_OPTIONS = ("gres", "gpus", "cpus-per-gpu", "mem-per-gpu", "gpu-", "exclusive")


def minutes(time: int | str) -> float:
    """Return the minutes of a time limit that is given in any of sbatch's forms."""
    if not (match := _TIME.fullmatch(str(time))):
        raise ValueError("give minutes, or a time such as '4:00:00' or '1-00:00:00'")
    days, first, second, third = (int(group or 0) for group in match.groups())
    if match[1] or match[4]:
        return days * 1440 + first * 60 + second + third / 60
    return first + second / 60


def _check_time(time: int | str) -> int | str:
    minutes(time)
    return time


def _unquoted_time(time: object) -> object:
    return str(time) if isinstance(time, datetime.time) else time


def _check_options(options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
    options = {key.lstrip("-").replace("_", "-"): value for key, value in options.items()}
    for key, value in options.items():
        if key in _RESERVED_OPTIONS:
            raise ValueError(f"'{key}' is set by kletter itself")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", key) or "\n" in str(value):
            raise ValueError(f"'{key}' needs to be a long option of sbatch, with a value of one line")
    return options


def _without_secret(line: str) -> str:
    if match := re.search(r"\b(\w*(?:_TOKEN|_KEY|_SECRET|PASSWORD))=[\"']?[\w-]", line):
        raise ValueError(
            f"{match[1]} would be stored in the run folder; export it before you submit, as jobs inherit it"
        )
    return line


Shell = Annotated[str, AfterValidator(_without_secret)]
Word = Annotated[str, Field(pattern=r"^[^\n]+$")]


class Resources(Table):
    """What a job asks SLURM for, and how it is started."""

    partition: Word | None = None
    """The `--partition` of sbatch. Any key left unset here is not passed to sbatch, so the site's default applies."""
    account: Word | None = None
    """The `--account` of sbatch."""
    qos: Word | None = None
    """The `--qos` of sbatch."""
    constraint: Word | None = None
    """The `--constraint` of sbatch."""
    time: Annotated[int | str, BeforeValidator(_unquoted_time), AfterValidator(_check_time)] | None = None
    """The time limit of one attempt, in minutes or as in `4:00:00`. A task that reaches it is requeued."""
    gpus_per_node: NonNegativeInt | None = None
    """GPUs of one task of a GPU stage; by default what the engine's layout uses."""
    cpus: PositiveInt | None = None
    """Cores of one task; by default four per GPU, or four for a task without GPUs."""
    memory: Word | None = None
    """Memory of one task, as in `200G`."""
    max_parallel: PositiveInt | None = None
    """The largest number of tasks that run at once. Submitting again changes it for a running array."""
    setup: list[Shell] | None = None
    """Shell lines that run first in each job, such as `module load cuda`."""
    container: Shell | None = None
    """Shell words put before the interpreter, such as `apptainer exec --nv kletter.sif`."""
    python: str | None = None
    """The interpreter; by default the one that submits, or `python` in a container."""
    sbatch: Annotated[dict[str, str | int | bool], AfterValidator(_check_options)] = Field(default={})
    """Any other sbatch option, as in `{ mail-type = "FAIL", exclusive = true }`."""
    srun: list[str] | None = None
    """Further arguments of srun, such as `--container-image=…`."""

    @property
    def in_srun_container(self) -> bool:
        """Return whether srun starts the task in a container."""
        return any(argument.startswith("--container") for argument in self.srun or [])


class Cluster(Resources):
    """The keys of [slurm] that runs and ablations share."""

    cpu_partition: Word | None = None
    """The partition of every job that needs no GPU; by default `partition`."""
    max_jobs: Annotated[int, Field(ge=3)] | None = None
    """The largest number of this run's jobs in the queue at once. A site's own limit is respected without this key."""
    logs: str = "logs"
    """The folder for job logs. Each run gets a subfolder that is named like its run folder."""
    report: Resources = Resources()
    """Overrides for the report stage."""
    followup: Resources = Resources()
    """Overrides for the small job that queues the next stage."""

    def resources(self, *tables: str, uses_gpus: bool) -> Resources:
        """Return the keys of [slurm] with the overrides in these tables applied, one after the other."""
        keys = self.model_dump(include=set(Resources.model_fields))
        if not uses_gpus:
            keys["gpus_per_node"] = 0
            if self.cpu_partition:
                keys |= {"partition": self.cpu_partition, "constraint": None}
            keys["sbatch"] = {k: v for k, v in self.sbatch.items() if not k.startswith(_GPU_OPTIONS)}
        # The follow-up job calls sbatch, so it runs outside any container. It needs few resources.
        if "followup" in tables:
            keys |= {"time": 10, "cpus": 1, "memory": None, "container": None, "python": None, "srun": None}
        for override in (getattr(self, table) for table in tables):
            keys |= override.model_dump(exclude_none=True) | {"sbatch": keys["sbatch"] | override.sbatch}
        return Resources(**keys)


class SlurmConfig(Cluster):
    prepare: Resources = Resources()
    """Overrides for the prepare stage."""
    index: Resources = Resources()
    """Overrides for the index stage."""
    translate: Resources = Resources()
    """Overrides for the translate stage."""
    pilot: Resources = Resources()
    """Overrides for the pilot stage."""
    proxy: Resources = Resources()
    """Overrides for the proxy stage."""
    teacher: Resources = Resources()
    """Overrides for the stage in which the teacher scores every document."""
    score: Resources = Resources()
    """Overrides for the score stage."""
    select: Resources = Resources()
    """Overrides for the select stage."""
    topics: Resources = Resources()
    """Overrides for the topics stage."""
