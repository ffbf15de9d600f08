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
    """The paper's thresholds mean nothing on another teacher's scale, not even on a larger COMETKiwi's."""
    return "wmt22-cometkiwi-da" in (teacher or "").lower()


class QualityConfig(Table):
    teacher: str = "comet"
    """What scores the pilot: `comet`, a reference-free COMET model, or `similarity`, that of sentence embeddings."""
    model: str | None = None
    """Hub name, folder or `.ckpt`; by default wmt22-cometkiwi-da (gated, non-commercial) or a multilingual MiniLM."""
    python: str | None = None
    """The interpreter that has the teacher's libraries; by default the task's own."""
    documents: Annotated[int, Field(ge=FEWEST_LABELS, le=LARGEST_PILOT)] = 100_000
    """Size of the pilot before its floors; a smaller corpus is scored whole."""
    floor: Annotated[NonNegativeInt, Field(le=LARGEST_FLOOR)] = 200
    """Each cluster and each bucket gets about this many documents at least."""
    batch_size: PositiveInt = 32
    """Windows that the teacher scores at once."""
    processes: PositiveInt | None = None
    """Copies of the teacher in one task; by default one per GPU."""
    features: Features = "paired"
    """What the proxy sees: both sides' signals, the translation alone, or just the paper's features of it."""

    @property
    def model_name(self) -> str:
        return self.model or registered(TEACHERS, self.teacher).DEFAULT_MODEL

    @field_validator("teacher")
    @classmethod
    def _is_registered(cls, teacher: str) -> str:
        registered(TEACHERS, teacher)
        return teacher
