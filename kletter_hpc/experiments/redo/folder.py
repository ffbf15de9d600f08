"""The folder of a redo, and its settings."""

from functools import cached_property
from pathlib import Path
from typing import ClassVar

from kletter_hpc.common.hub import Model
from kletter_hpc.experiments.redo.stages import MERGE, new_score_files
from kletter_hpc.stages.quality.stages import teacher_score_files
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.store.folder import Folder


class RedoSettings(RunSettings):
    kind: str = "redo"
    redo_below: float | None
    """The score under which a document is translated again."""
    by_teacher: bool = False
    """Whether the redo's teacher has scored all of the parent, and so compares the two versions."""

    @property
    def corpus_tokenizer(self) -> Model:
        """Return the parent's tokenizer. The records keep counting in its tokens, whichever the new engine uses."""
        return self.models["redo.tokenizer"]

    @property
    def further_identity(self) -> dict[str, object]:
        assert self.config.redo
        rules = {f"redo.{key}": value for key, value in self.config.redo.further_rules().items()}
        return rules | {"redo.rejected": self.config.redo.rejected, "the score below which it redoes": self.redo_below}


class RedoFolder(RunFolder):
    settings_type = RedoSettings
    command = "`kletter redo`"
    stand_ins: ClassVar = {TRANSLATE.name: MERGE}

    @cached_property
    def settings(self) -> RedoSettings:
        return RedoSettings.read(self.settings_path)

    @cached_property
    def parent(self) -> RunFolder:
        """Return the run that this redo improves. Its files are hard-linked under parent/."""
        return run_or_redo(self.path / "parent")

    @property
    def ancestors(self) -> list[Folder]:
        return [self.parent, *self.parent.ancestors] if self.parent.exists else []

    @property
    def inherits_teacher_scores(self) -> bool:
        return self.settings.by_teacher

    def inherited_teacher_scores(self, shard: str) -> list[Path]:
        return [*teacher_score_files(self.parent, shard), *new_score_files(self, shard)]

    @property
    def corpus(self) -> RunFolder:
        """Return the first run. The index and prepared rows of a redo hold only what it translates again."""
        return self.parent.corpus


def run_or_redo(path: Path) -> RunFolder:
    """Return the folder as a run or as a redo, whichever it is. Raise an error for any other kind."""
    run = RunFolder(path)
    if not run.exists or run.stored_kind == "run":
        return run
    if run.stored_kind != "redo":
        raise run.wrong_kind()
    return RedoFolder(path)
