"""The [quality] table."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from kletter_hpc.config.registry import TEACHERS, registered
from kletter_hpc.config.table import Table

Features = Literal["paired", "target-only", "paper"]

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
    """The scorer of the pilot sample: `comet` (a reference-free COMET model) or `similarity` (sentence embeddings)."""
    model: str | None = None
    """The teacher's Hub name, folder or `.ckpt` file.

    The default is wmt22-cometkiwi-da (gated, non-commercial) for `comet`, and a multilingual MiniLM for `similarity`.
    """
    python: str | None = None
    """The interpreter that has the teacher's libraries; by default the task's own."""
    documents: Annotated[int, Field(ge=FEWEST_LABELS, le=LARGEST_PILOT)] = 100_000
    """Documents in the pilot sample, before `floor` adds more. A smaller corpus is scored whole."""
    floor: Annotated[NonNegativeInt, Field(le=LARGEST_FLOOR)] = 200
    """The pilot has at least about this many documents from each cluster and from each length bucket."""
    batch_size: PositiveInt = 32
    """The number of text windows that the teacher scores at once."""
    processes: PositiveInt | None = None
    """Copies of the teacher in one task; by default one per GPU."""
    features: Features = "paired"
    """What the proxy sees of each document.

    `paired` is signals of both source and translation, `target-only` is the translation alone, and `paper` is only the
    paper's features of the translation.
    """

    @property
    def model_name(self) -> str:
        return self.model or registered(TEACHERS, self.teacher).DEFAULT_MODEL

    @field_validator("teacher")
    @classmethod
    def _is_registered(cls, teacher: str) -> str:
        registered(TEACHERS, teacher)
        return teacher
