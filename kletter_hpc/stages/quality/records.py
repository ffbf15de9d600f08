"""The records that the stages proxy and score write."""

from pydantic import BaseModel

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.store.record import Record

BEST_PER_CLUSTER = 100


class Agreement(BaseModel):
    documents: int
    pearson: Estimate | None
    spearman: Estimate | None
    mae: Estimate


class ThresholdAgreement(BaseModel):
    threshold: float
    teacher_keeps: float
    proxy_keeps: float
    agreement: float
    precision: float | None
    """Of what the proxy keeps, the share that the teacher keeps too."""
    recall: float | None


class Validation(BaseModel):
    overall: Agreement
    by: dict[str, dict[str, Agreement]]
    thresholds: list[ThresholdAgreement]
    importances: dict[str, float]
    points: list[tuple[float, float]]
    """Teacher and proxy score of some of the validation documents."""


class ProxyDescription(Record):
    """The content of proxy.json in a model folder."""

    format: int = 1
    """A model folder can be used apart from its run, so its format is counted separately."""
    kind: str
    features: list[str]
    source: str
    target: str
    identifier: str
    identifier_digest: str
    teacher: str | None
    documents: int
    file_digests: dict[str, str]
    validation: Validation


class ScoreStatistics(Record):
    """Histograms of the proxy score."""

    documents: dict[str, dict[str, dict[int, int]]]
    """By cluster, and by bucket."""
    tokens: dict[int, int]
