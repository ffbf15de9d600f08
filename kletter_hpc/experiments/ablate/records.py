"""The records that the stages of an ablation write."""

from typing import NamedTuple, Self

from kletter_hpc.stages.release.results import Curve
from kletter_hpc.store.commit import Manifest


class Training(NamedTuple):
    """One model to train, given by its arm and its seed."""

    arm: str
    seed: int

    @property
    def label(self) -> str:
        return f"{self.arm}-{self.seed}"

    @classmethod
    def of(cls, label: str) -> Self:
        """Return the training that a task's label names."""
        arm, _, seed = label.rpartition("-")
        return cls(arm, int(seed))


class Trained(Manifest):
    """The manifest of one finished training."""

    training_loss: Curve
    validation_loss: Curve
    """The loss on the arm's own validation set, by step."""


class Evaluated(Manifest):
    """The manifest of one model's evaluation."""

    items: dict[str, list[float]]
    """The result of each question, for each benchmark (a column of the results)."""
    losses: dict[str, list[float]]
    """The loss on each sequence, for each validation set."""
