"""The [slurm] table and its overrides for single stages."""

import datetime
import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from kletter_hpc.config.table import Table

_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_OURS = {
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
    """Of a time limit in any of sbatch's forms."""
    if not (match := _TIME.fullmatch(str(time))):
        raise ValueError("give minutes, or a time such as '4:00:00' or '1-00:00:00'")
    days, first, second, third = (int(group or 0) for group in match.groups())
    if match[1] or match[4]:
        return days * 1440 + first * 60 + second + third / 60
    return first + second / 60


def _time(time: int | str) -> int | str:
    minutes(time)
    return time


def _unquoted_time(time: object) -> object:
    return str(time) if isinstance(time, datetime.time) else time


def _options(options: dict[str, str | int | bool]) -> dict[str, str | int | bool]:
    options = {key.lstrip("-").replace("_", "-"): value for key, value in options.items()}
    for key, value in options.items():
        if key in _OURS:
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
    partition: Word | None = None
    """As for sbatch. Whatever is left unset here is not passed, so the site's default applies."""
    account: Word | None = None
    """As for sbatch."""
    qos: Word | None = None
    """As for sbatch."""
    constraint: Word | None = None
    """As for sbatch."""
    time: Annotated[int | str, BeforeValidator(_unquoted_time), AfterValidator(_time)] | None = None
    """Limit of one attempt: minutes, or as in `4:00:00`. A task that reaches it is requeued."""
    gpus_per_node: NonNegativeInt | None = None
    """GPUs of one task of a GPU stage; by default what the engine's layout uses."""
    cpus: PositiveInt | None = None
    """Cores of one task; by default four per GPU, and four without."""
    memory: Word | None = None
    """Memory of one task, as in `200G`."""
    max_parallel: PositiveInt | None = None
    """Most tasks that run at once. Submitting again changes it for a running array."""
    setup: list[Shell] | None = None
    """Shell lines that run first in each job, such as `module load cuda`."""
    container: Shell | None = None
    """Shell words put before the interpreter, such as `apptainer exec --nv kletter.sif`."""
    python: str | None = None
    """The interpreter; by default the one that submits, or `python` in a container."""
    sbatch: Annotated[dict[str, str | int | bool], AfterValidator(_options)] = Field(default={})
    """Any other sbatch option, as in `{ mail-type = "FAIL", exclusive = true }`."""
    srun: list[str] | None = None
    """Further arguments of srun, such as `--container-image=…`."""

    @property
    def in_srun_container(self) -> bool:
        return any(argument.startswith("--container") for argument in self.srun or [])


class Cluster(Resources):
    cpu_partition: Word | None = None
    """The partition of every job that needs no GPU; by default `partition`."""
    max_jobs: Annotated[int, Field(ge=3)] | None = None
    """Most jobs of this run in the queue at once. A site's own limit is kept without it."""
    logs: str = "logs"
    """Job logs go to a folder in this one, named like the run folder."""
    report: Resources = Resources()
    """Overrides for one stage."""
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
        if "followup" in tables:  # That job calls sbatch, so it runs outside any container. It needs next to nothing.
            keys |= {"time": 10, "cpus": 1, "memory": None, "container": None, "python": None, "srun": None}
        for override in (getattr(self, table) for table in tables):
            keys |= override.model_dump(exclude_none=True) | {"sbatch": keys["sbatch"] | override.sbatch}
        return Resources(**keys)


class SlurmConfig(Cluster):
    prepare: Resources = Resources()
    """Overrides for one stage."""
    index: Resources = Resources()
    """Overrides for one stage."""
    translate: Resources = Resources()
    """Overrides for one stage."""
    pilot: Resources = Resources()
    """Overrides for one stage."""
    proxy: Resources = Resources()
    """Overrides for one stage."""
    score: Resources = Resources()
    """Overrides for one stage."""
    select: Resources = Resources()
    """Overrides for one stage."""
    topics: Resources = Resources()
    """Overrides for one stage."""
