"""A run folder: where things are, and the frozen settings that its tasks read."""

from functools import cached_property
from pathlib import Path
from typing import Self

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.stages.run import Experiment, Frozen, Settings, parse_settings
from kletter_hpc.store import files

_MADE_BY = {"run": "run", "redo": "redo", "tune": "tune", "cascade": "redo --trial", "ablate": "ablate"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.frozen_path = path / "run.json"
        self.identity_path = path / "identity.json"
        self.usage_path = path / "usage.json"
        self.attempts = path / "attempts"

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """As it will be once these settings are frozen."""
        run = cls(settings.config.run_dir)
        run.settings = settings
        return run

    @property
    def exists(self) -> bool:
        return self.frozen_path.exists()

    @cached_property
    def settings(self) -> Settings:
        return parse_settings(self.frozen_path.read_bytes(), self.frozen_path)

    @property
    def site(self) -> SiteConfig:
        return self.settings.config

    @property
    def frozen(self) -> Frozen:
        if not isinstance(self.settings, Frozen):
            raise self.wrong_kind()
        return self.settings

    @property
    def experiment(self) -> Experiment:
        if not isinstance(self.settings, Experiment):
            raise self.wrong_kind()
        return self.settings

    @property
    def config(self) -> Config:
        return self.frozen.config

    @property
    def command(self) -> str:
        """What goes on with it on SLURM."""
        return f"`kletter {'submit' if self.settings.kind == 'run' else _MADE_BY[self.settings.kind]}`"

    def wrong_kind(self) -> KletterError:
        return KletterError(f"{self.path} is a folder of `kletter {_MADE_BY[self.settings.kind]}`; name another")

    @cached_property
    def parent(self) -> "RunFolder":
        """Of a redo: the run that it improves, as links of its own."""
        return RunFolder(self.path / "parent")

    @property
    def corpus(self) -> "RunFolder":
        """The run whose index and prepared rows hold every document. Those of a redo hold just what it redoes."""
        return self.parent.corpus if self.settings.kind == "redo" else self

    @property
    def shard_stage(self) -> str:
        """The stage that writes translated/ and rejected/."""
        return "merge" if self.settings.kind == "redo" else "translate"

    def pinned_models(self, kind: str) -> dict[str, Model]:
        """Those that it began with. It must be new, or a folder of this kind."""
        if not self.exists:
            if set(files.names(self.path)) & {"translated", "rejected", "work"}:
                raise KletterError(
                    f"{self.path} holds output, but no run.json to say of which run; name another folder"
                )
            return {}
        if self.settings.kind != kind:
            raise self.wrong_kind()
        return self.settings.models

    def freeze(self, settings: Settings) -> None:
        files.replace(self.frozen_path, content := settings.encode())
        # As jobs will read them, since a task's name tells 600 from 600.0.
        self.settings = parse_settings(content, self.frozen_path)

    def work(self, stage: str) -> Path:
        return self.path / "work" / stage

    def manifest(self, stage: str, task: str) -> Path:
        return self.work(stage) / f"{task}.json"

    def committed(self, stage: str) -> set[str]:
        return set(files.names(self.work(stage), ".json"))
