"""What every kind of folder has: its settings, the plans of its stages, and the manifests of its tasks."""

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
    """The keys are labels, such as the number of a shard."""


class _Kind(Record):
    kind: str = "run"


class Folder:
    settings_type: ClassVar[type[Settings]]
    command: ClassVar[str]
    """The command that works on this kind of folder on SLURM."""
    stand_ins: ClassVar[dict[str, "Stage[Any]"]] = {}
    """Stages whose results later stages read in place of those of the stage that is named."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_path = path / "run.json"
        self.usage_path = path / "usage.json"
        self.attempts = path / "attempts"
        self.plans: dict[str, StagePlan] = {}
        self.manifests: dict[str, dict[str, Any]] = {}
        """These two hold what has been read or derived so far, by stage."""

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
    def ancestors(self) -> list["Folder"]:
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
        command = {"cascade": "redo --trial"}.get(self.stored_kind, self.stored_kind)
        return KletterError(f"{self.path} is a folder of `kletter {command}`; name another")

    def freeze(self, settings: Settings) -> None:
        files.replace(self.settings_path, content := settings.encode())
        # Parse them as jobs will, because a fingerprint tells 600 from 600.0.
        self.settings = self.settings_type.parse(content, self.settings_path)

    def work(self, stage: str) -> Path:
        return self.path / "work" / stage

    def manifest(self, stage: str, task: str) -> Path:
        return self.work(stage) / f"{task}.json"

    def committed(self, stage: str) -> set[str]:
        return set(files.names(self.work(stage), ".json"))

    def stage_file(self, stage: str, what: str) -> Path:
        """Return the path of a stage's `plan` or `summary`, or of the mark `halted` or `missing` that a task left."""
        return self.path / "stages" / f"{stage}.{what}"
