"""The folder of a run, and its settings."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from kletter_hpc.common import hub
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.engines.base import EngineSetup
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.stages.instalments import Choice, Instalment, next_instalment
from kletter_hpc.store.folder import Folder, Settings
from kletter_hpc.teachers.base import TeacherSetup
from kletter_hpc.text.languages import Language, language


@dataclass(frozen=True)
class Ranking:
    rank_by: str | None
    counts_tokens: bool


class RunSettings(Settings):
    kind: str = "run"
    config: Config
    prompt: str
    input_root: Path
    prepare_tasks: dict[str, list[InputFile]]
    """The input files in groups, by the name of each group. One task reads one group."""
    instalments: list[Instalment] = Field(default=[])
    """What the run has taken in, oldest first. If none is given, it takes all rows of all files at once."""

    @model_validator(mode="after")
    def _has_an_instalment(self) -> Self:
        shard_tokens = self.config.translate.shard_tokens
        self.instalments = self.instalments or [next_instalment([], list(self.prepare_tasks), shard_tokens, None)]
        return self

    @property
    def input_files(self) -> list[InputFile]:
        return [file for group in self.prepare_tasks.values() for file in group]

    @property
    def ranking(self) -> Ranking:
        """Return what the first token budget needs to know of each row. Later instalments must know the same."""
        first = self.instalments[0].choice or Choice()
        return Ranking(first.rank_by, first.max_tokens is not None)

    @property
    def corpus_tokenizer(self) -> Model:
        """Return the tokenizer in which the records count their tokens, which is that of the run's first model."""
        return self.rows_tokenizer

    @property
    def rows_tokenizer(self) -> Model:
        """Return the tokenizer in which this folder's own prepared rows are counted."""
        return self.models.get("corpus.tokenizer", self.models["engine.tokenizer"])

    @property
    def has_changed_tokenizer(self) -> bool:
        return "corpus.tokenizer" in self.models

    @property
    def further_identity(self) -> dict[str, object]:
        """Return any further settings that are fixed once this kind of folder has translated something."""
        return {}

    @property
    def languages(self) -> tuple[Language, Language]:
        """Return the source language and the target language."""
        table = self.config.translate
        return language(table.source, table.source_name), language(table.target, table.target_name)

    @property
    def language_model(self) -> Model | None:
        return self.models.get("checks.language_model")

    @property
    def engine_setup(self) -> EngineSetup:
        tokenizer, (source, target) = self.models["engine.tokenizer"], self.languages
        model = self.models.get("engine.model", tokenizer)
        return EngineSetup(model, tokenizer.path, self.config.sampling, source.code, target.code)

    @property
    def teacher_setup(self) -> TeacherSetup:
        assert self.config.quality
        models = self.models["quality.model"], self.models["quality.encoder"]
        return TeacherSetup(self.config.quality, self.config.folder, *models, *self.languages)

    def detokenizer(self) -> Path:
        """Return the path of the tokenizer that decodes rows of token ids. It is fetched now if it is not pinned."""
        pinned = self.models.get("input.detokenizer")
        return (pinned or hub.resolve(self.config.input.detokenizer, self.config.folder)).path


class RunFolder(Folder):
    settings_type: ClassVar[type[Settings]] = RunSettings
    command = "`kletter submit`"

    @cached_property
    def settings(self) -> RunSettings:
        return RunSettings.read(self.settings_path)

    @property
    def config(self) -> Config:
        return self.settings.config

    @property
    def inherits_teacher_scores(self) -> bool:
        """Return whether the teacher has scored this folder's documents before they were put into its shards."""
        return False

    def inherited_teacher_scores(self, shard: str) -> list[Path]:
        """Return the files that hold those scores for a shard."""
        return []

    @property
    def grown_settings_path(self) -> Path:
        """Return the path of the copy of run.json that a run keeps once it cannot be derived from the config."""
        return self.path / "grown.json"

    @property
    def corpus(self) -> RunFolder:
        """Return the run whose index and prepared rows hold every document."""
        return self
