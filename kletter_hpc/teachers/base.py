"""The interface of a teacher's module, and its setup for a run. `config/registry.py` lists the teachers."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol

from kletter_hpc.common.hub import Model
from kletter_hpc.config.quality import QualityConfig
from kletter_hpc.config.registry import TEACHERS, registered


class TeacherModule(Protocol):
    __file__: str
    DEFAULT_MODEL: str
    EXTRA: tuple[str, str]
    """The module that the teacher imports, and the extra of this package that installs it."""
    SCORE_NAME: str
    CAVEAT: str | None
    """A sentence that the report and the card add to its scores."""
    LICENCE: str | None

    def fits(self, source_tokens: int, target_tokens: int) -> bool:
        """Return whether the model can read a source and a translation of these lengths without truncating them."""

    def resolve(self, name: str, base: Path, pinned: Model | None, encoder: Model | None, /) -> tuple[Model, Model]:
        """Find or download the model, and the encoder whose tokenizer measures its windows."""

    def load(self, model: Path, encoder: str, device: str, /) -> Callable[[list[list[str]]], list[float]]:
        """Return a function that scores pairs of source and translation. Higher scores are better."""


def teacher_module(config: QualityConfig) -> TeacherModule:
    return registered(TEACHERS, config.teacher)


class TeacherSetup(NamedTuple):
    """Everything that is needed to start a run's teacher."""

    config: QualityConfig
    python: str
    model: Path
    encoder: Path
    length_ratio: float
    """The usual letters of a translation for each letter of its source."""

    @property
    def kind(self) -> TeacherModule:
        """Return the module that implements this teacher."""
        return teacher_module(self.config)
