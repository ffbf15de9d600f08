"""The [quality] table."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from kletter_hpc.config.engine import AnyEngineConfig
from kletter_hpc.config.registry import TEACHERS, registered
from kletter_hpc.config.table import Table

Features = Literal["paired", "target-only", "paper"]

JUDGE = "judge"
LARGEST_PILOT = 200_000
LARGEST_FLOOR = 1000
FEWEST_LABELS = 100
PAPER_THRESHOLDS = (0.50, 0.55, 0.60)


def has_paper_scale(teacher: str | None) -> bool:
    """Return whether this is the paper's teacher. Its thresholds fit no other, not even a larger COMETKiwi."""
    return "wmt22-cometkiwi-da" in (teacher or "").lower()


class QualityConfig(Table):
    """The [quality] table. A teacher model scores a sample (the pilot), and a cheap proxy learns from those scores."""

    teacher: str = "comet"
    """The model that scores translations: `comet` (a reference-free COMET model), `metricx` (MetricX-24), `judge`
    (a chat model) or `similarity` (sentence embeddings).
    """
    scorer: Literal["proxy", "teacher"] = "proxy"
    """Whose scores the splits and `redo` go by. With `teacher`, the teacher scores every document on GPUs."""
    model: str | None = None
    """The teacher's Hub name, folder or `.ckpt` file.

    The default is wmt22-cometkiwi-da (gated, non-commercial) for `comet`, metricx-24-hybrid-large for `metricx`, and a
    multilingual MiniLM for `similarity`.
    """
    engine: AnyEngineConfig | None = None
    """`judge` only: the engine that rates, with the keys of `[engine]`; by default the one that translates."""
    python: str | None = None
    """The interpreter that has the teacher's libraries; by default the task's own."""
    documents: Annotated[int, Field(ge=FEWEST_LABELS, le=LARGEST_PILOT)] = 100_000
    """Documents in the pilot sample, before `floor` adds more. A smaller corpus is scored whole."""
    floor: Annotated[NonNegativeInt, Field(le=LARGEST_FLOOR)] = 200
    """The pilot has at least about this many documents from each cluster and from each length bucket."""
    batch_size: PositiveInt | None = None
    """The most windows of text that the teacher scores at once; by default as many as make 32,768 tokens on a GPU."""
    precision: Literal["fastest", "float32"] = "fastest"
    """With `fastest`, the teacher computes with 16 bits wherever that is faster."""
    processes: PositiveInt | None = None
    """Copies of the teacher in one task; by default one per GPU."""
    features: Features = "paired"
    """What the proxy sees of each document.

    `paired` is signals of both source and translation, `target-only` is the translation alone, and `paper` is only the
    paper's features of the translation.
    """

    @property
    def model_name(self) -> str:
        return self.engine.model if self.engine else self.model or registered(TEACHERS, self.teacher).DEFAULT_MODEL

    @property
    def teacher_scores_all(self) -> bool:
        return self.scorer == "teacher"

    @model_validator(mode="after")
    def _fits_the_teacher(self) -> Self:
        if self.teacher != JUDGE:
            if self.engine:
                raise ValueError(f"engine is for teacher = '{JUDGE}'")
        elif self.teacher_scores_all:
            raise ValueError("a judge costs as much as a translator, so it rates only samples; remove scorer")
        elif self.model or self.python:
            raise ValueError("a judge takes neither model nor python; name its model in [quality.engine]")
        elif self.engine and not self.engine.chats:
            raise ValueError("the judge needs a chat engine; give one in [quality.engine]")
        return self

    @field_validator("teacher")
    @classmethod
    def _is_registered(cls, teacher: str) -> str:
        registered(TEACHERS, teacher)
        return teacher
