"""The interface of a teacher's module, and its setup for a run. `config/registry.py` lists the teachers."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from kletter_hpc.common import hub
from kletter_hpc.common.hub import Model
from kletter_hpc.config.quality import QualityConfig
from kletter_hpc.config.registry import TEACHERS, registered
from kletter_hpc.text.languages import Language

SELF_JUDGING = "The judge has rated its own translations, and models tend to favour their own work."

Pairs = list[tuple[str, str]]
"""A document, as the source and the translation of each of its chunks."""


class Score(NamedTuple):
    """A teacher's scores of one document."""

    mean: float
    """The mean over its windows, weighted by their length."""
    worst: float
    """The score of its worst window."""


class Teacher(Protocol):
    """A teacher that has been started."""

    gpus: int

    def score(self, documents: Iterable[Pairs]) -> Iterator[Score | None]:
        """Yield each document's score in order, reading ahead. None means that the teacher gave no usable one."""

    def close(self) -> None: ...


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
        """Find or download the model, and the encoder whose tokenizer makes the tokens of its windows."""

    def load(self, model: Path, encoder: str, device: str, dtype: Any, /) -> Any:
        """Return a function that gives a list or a tensor of scores for a `server.Batch`. Higher scores are better.

        `dtype` is the fastest type of number that may be used on the device.
        """


def teacher_module(config: QualityConfig) -> TeacherModule:
    return registered(TEACHERS, config.teacher)


def judges_own_work(config: QualityConfig, translators: Iterable[str]) -> bool:
    """Return whether the teacher is a judge with the name of one of these models."""
    return bool(config.engine and Path(config.engine.model).name in {Path(model).name for model in translators})


class TeacherSetup(NamedTuple):
    """Everything that is needed to start a teacher."""

    config: QualityConfig
    folder: Path
    """The folder at which the config's paths start."""
    model: Model
    encoder: Model
    source: Language
    target: Language

    @property
    def kind(self) -> TeacherModule:
        """Return the module that implements this teacher."""
        return teacher_module(self.config)

    @property
    def python(self) -> str:
        """Return the interpreter that has the teacher's libraries."""
        return str(self.folder / Path(self.config.python).expanduser()) if self.config.python else sys.executable


def resolve_teacher(config: QualityConfig, folder: Path, pinned: dict[str, Model]) -> dict[str, Model]:
    """Find or download the teacher's models, and return them under the keys by which a run pins them."""
    before = pinned.get("quality.model"), pinned.get("quality.encoder")
    if engine := config.engine:
        revision = None if engine.tokenizer else engine.revision
        encoder = hub.resolve(engine.tokenizer or engine.model, folder, revision=revision, pinned=before[1])
        weights = not engine.is_remote and hub.resolve(
            engine.model, folder, weights=True, revision=engine.revision, pinned=before[0]
        )
        return {"quality.model": weights or encoder, "quality.encoder": encoder}
    model, encoder = teacher_module(config).resolve(config.model_name, folder, *before)
    return {"quality.model": model, "quality.encoder": encoder}
