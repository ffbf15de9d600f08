"""The results of an ablation, which a run's report can show."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.config import Config
from kletter_hpc.store.commit import Manifest

CORE = "Core Avg"
Curve = list[tuple[int, float]]
"""Pairs of a training step and the loss at that step."""


class ArmResult(BaseModel):
    """The results of one arm, which is one of the variants that an ablation trains and compares."""

    branch_from: str | None
    scores: dict[str, Estimate]
    """The mean score over the seeds, between 0 and 1, for each column of the results table."""
    losses: dict[str, float]
    """The loss on each validation set. A set is named after the first arm with its corpus."""
    by_seed: dict[int, dict[str, float]]
    training_loss: Curve
    validation_loss: Curve
    gpu_hours: float


class Difference(BaseModel):
    """The difference between two arms in one measure."""

    arm: str
    other: str
    measure: str
    """The name of a column of the results table, or `loss on <arm>`."""
    difference: Estimate
    """The value of `arm` minus that of `other`."""
    verdict: Literal["better", "worse", "within noise", "one seed"]
    """The conclusion. `one seed` means beyond the noise of the questions, while that of training is unknown."""


class Results(Manifest):
    model: str
    steps: int
    tokens: int
    seeds: list[int]
    shots: int
    questions: dict[str, int]
    arms: dict[str, ArmResult]
    differences: list[Difference]
    gpu_hours: float
    gpu_hours_source: str


def ablation_results_path(config: Config) -> Path | None:
    return config.path(config.report.ablation) / "results.json" if config.report.ablation else None


def read_results(config: Config) -> Results | None:
    """Return the results of the ablation that a run's report is to show, once they are there."""
    path = ablation_results_path(config)
    return Results.read(path) if path and path.exists() else None
