"""What every kind of config has: a folder to work in, and a cluster to work on."""

import os
from pathlib import Path

from pydantic import Field, PositiveFloat

from kletter_hpc.config.slurm import Cluster
from kletter_hpc.config.table import Table


class FolderConfig(Table):
    dir: str = Field(min_length=1)
    """The run folder, which holds all state and output."""
    max_gpu_hours: PositiveFloat | None = None
    """The most GPU-hours to spend, over all stages and attempts, and over this config's trials and redo too."""


class SiteConfig(Table):
    """The tables that the configs of runs and of ablations share."""

    run: FolderConfig
    slurm: Cluster
    folder: Path = Field(default_factory=Path.cwd)
    """The folder at which relative paths start; by default the config file's folder."""

    def path(self, path: str) -> Path:
        """Return a path from the config as an absolute path."""
        return Path(os.path.abspath(self.folder / os.path.expanduser(path)))

    @property
    def run_dir(self) -> Path:
        return self.path(self.run.dir)

    @property
    def names_a_cluster(self) -> bool:
        """Return whether the config has a [slurm] table."""
        return "slurm" in self.model_fields_set or bool(self.slurm.model_dump(exclude_defaults=True))

    @property
    def gpus(self) -> int:
        """Return how many GPUs one task of a GPU stage gets, unless [slurm] says otherwise."""
        return 1
