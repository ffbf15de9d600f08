"""The records that the stages of an ablation write."""

from typing import NamedTuple, Self

from kletter_hpc.stages.release.results import Curve
from kletter_hpc.store.commit import Manifest


class Training(NamedTuple):
    arm: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.arm}-{self.seed}"

    @classmethod
    def of(cls, label: str) -> Self:
        arm, _, seed = label.rpartition("-")
        return cls(arm, int(seed))


class Trained(Manifest):
    training_loss: Curve
    validation_loss: Curve
    """On the arm's own validation set."""


class Evaluated(Manifest):
    items: dict[str, list[float]]
    """By column, the result of each question."""
    losses: dict[str, list[float]]
    """By validation set, the loss on each sequence."""
