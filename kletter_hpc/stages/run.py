"""The folder of a run, and its settings."""

import sys
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from kletter_hpc.common import hub
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.hub import Model
from kletter_hpc.config import Config
from kletter_hpc.engines.base import EngineSetup
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.store.folder import Folder, Settings
from kletter_hpc.teachers.base import TeacherSetup
from kletter_hpc.text.languages import Language, language, length_ratio


class RunSettings(Settings):
    kind: str = "run"
    config: Config
    prompt: str
    input_root: Path
    prepare_tasks: dict[str, list[InputFile]]
    """The input files of each prepare task."""

    @property
    def corpus_key(self) -> str:
        """Return a fingerprint of the input files and of every setting that decides how they become shards."""
        return fingerprint(list(self.prepare_tasks), self.config.translate.shard_tokens)

    @property
    def corpus_tokenizer(self) -> Model:
        """Return the tokenizer in which the records count their tokens."""
        return self.models["engine.tokenizer"]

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
        quality, (source, target) = self.config.quality, self.languages
        assert quality
        return TeacherSetup(
            quality,
            python=str(self.config.path(quality.python)) if quality.python else sys.executable,
            model=self.models["quality.model"].path,
            encoder=self.models["quality.encoder"].path,
            length_ratio=length_ratio(source, target),
        )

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
    def corpus(self) -> RunFolder:
        """Return the run whose index and prepared rows hold every document."""
        return self
