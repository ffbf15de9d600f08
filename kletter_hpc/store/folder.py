"""The parts that every kind of folder has: its settings, the plans of its stages, and the manifests of its tasks."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, Field

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.store import files
from kletter_hpc.store.record import Record

if TYPE_CHECKING:
    from kletter_hpc.store.stage import Stage


class Settings(Record):
    """The content of run.json: a config with everything that it points to resolved. Jobs read only this."""

    kind: str
    config: SiteConfig
    models: dict[str, Model]


class PlannedTask(BaseModel):
    name: str
    """The task's label and a fingerprint of everything that decides its result. Its files are stored under this."""
    size: int = 0


class StagePlan(Record):
    """A stage's task list, which the runner commits before it starts any of the tasks."""

    tasks: dict[str, PlannedTask] = Field(default={})
    """The stage's tasks by label. A label is a readable key, such as the number of a shard."""


class _Kind(Record):
    kind: str = "run"


class Folder:
    """The folder in which a run, a redo, a tuning or an ablation keeps its settings and results."""

    settings_type: ClassVar[type[Settings]]
    command: ClassVar[str]
    """The command that works on this kind of folder on SLURM."""
    stand_ins: ClassVar[dict[str, Stage[Any]]] = {}
    """The stages that replace others in this kind of folder, by the name of the stage that each replaces."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_path = path / "run.json"
        self.usage_path = path / "usage.json"
        self.attempts = path / "attempts"
        self.plans: dict[str, StagePlan] = {}
        """The plans that have been read or derived so far, by stage."""
        self.manifests: dict[str, dict[str, Any]] = {}
        """The manifests that have been read so far, by stage and task name."""

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Return the folder as it will be once these settings are frozen, without writing anything."""
        folder = cls(settings.config.run_dir)
        folder.settings = settings
        return folder

    @property
    def exists(self) -> bool:
        return self.settings_path.exists()

    @property
    def stored_kind(self) -> str:
        return _Kind.read(self.settings_path).kind

    @cached_property
    def settings(self) -> Settings:
        return self.settings_type.read(self.settings_path)

    @property
    def config(self) -> SiteConfig:
        return self.settings.config

    @property
    def ancestors(self) -> list[Folder]:
        """Return the folders inside this one whose results it builds on, the nearest first."""
        return []

    def pinned_models(self, kind: str) -> dict[str, Model]:
        """Return the model revisions that this folder was started with. It must be new, or of this kind."""
        if not self.exists:
            return {}
        if self.stored_kind != kind:
            raise self.wrong_kind()
        return self.settings.models

    def wrong_kind(self) -> KletterError:
        """Return the error for a folder that belongs to another command."""
        command = {"cascade": "redo --trial"}.get(self.stored_kind, self.stored_kind)
        return KletterError(f"{self.path} is a folder of `kletter {command}`; name another folder")

    def freeze(self, settings: Settings) -> None:
        """Write the settings to run.json, from which all jobs read them."""
        files.replace(self.settings_path, content := settings.encode())
        # Parse them as jobs will, because a fingerprint tells 600 from 600.0.
        self.settings = self.settings_type.parse(content, self.settings_path)

    def work(self, stage: str) -> Path:
        """Return the folder that holds a stage's manifests and the files of its attempts."""
        return self.path / "work" / stage

    def manifest(self, stage: str, task: str) -> Path:
        """Return the path of a task's manifest."""
        return self.work(stage) / f"{task}.json"

    def committed(self, stage: str) -> set[str]:
        """Return the names of a stage's committed tasks."""
        return set(files.names(self.work(stage), ".json"))

    def stage_file(self, stage: str, what: str) -> Path:
        """Return the path of a stage's `plan` or `summary`, or of the mark `halted` or `missing` that a task left."""
        return self.path / "stages" / f"{stage}.{what}"
