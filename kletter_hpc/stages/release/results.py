"""The results of an ablation, which a run's report can show."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.config import Config
from kletter_hpc.store.commit import Manifest

CORE = "Core Avg"
Curve = list[tuple[int, float]]
"""Steps and their losses."""


class ArmResult(BaseModel):
    branch_from: str | None
    scores: dict[str, Estimate]
    """By column, the mean over seeds, between 0 and 1."""
    losses: dict[str, float]
    """By validation set, which is named after the first arm with that corpus."""
    by_seed: dict[int, dict[str, float]]
    training_loss: Curve
    validation_loss: Curve
    gpu_hours: float


class Difference(BaseModel):
    arm: str
    other: str
    measure: str
    """A column, or `loss on <arm>`."""
    difference: Estimate
    """The arm's less the other's."""
    verdict: Literal["better", "worse", "within noise", "one seed"]
    """`one seed`: beyond the noise of the questions, but that of training is unknown."""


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
