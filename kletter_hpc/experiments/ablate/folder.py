"""The folder of an ablation, and its settings."""

from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, Field

from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.store.folder import Folder, Settings


class Corpus(BaseModel):
    """What an arm trains on: the token files of a split, or outside files that are yet to be tokenised."""

    digest: str
    """Arms that share a corpus have the same digest."""
    train: list[Path] = Field(default=[])
    validation: list[Path] = Field(default=[])
    root: Path = Path()
    inputs: list[InputFile] = Field(default=[])


class AblationSettings(Settings):
    kind: str = "ablate"
    config: AblationConfig
    end_token: int
    corpora: dict[str, Corpus]
    """Each arm's corpus."""
    tasks_digest: str
    """A digest of the files under evaluate.include_path."""


class AblationFolder(Folder):
    settings_type = AblationSettings
    command = "`kletter ablate`"

    @cached_property
    def settings(self) -> AblationSettings:
        return AblationSettings.read(self.settings_path)

    @property
    def config(self) -> AblationConfig:
        return self.settings.config
