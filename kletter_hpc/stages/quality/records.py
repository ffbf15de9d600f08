"""The records that the stages pilot, proxy and score write."""

from pydantic import BaseModel, Field

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.record import Record

BEST_PER_CLUSTER = 100


class Pilot(Manifest):
    """The manifest of a pilot task, with the teacher's speed if the attempt that committed has measured it."""

    unrated: int = 0
    """The documents that are left out because a judge gave them no usable rating."""
    gpu_seconds_per_token: float = 0
    """The cost of scoring translations, for each token of their sources."""
    startup_gpu_seconds: float = 0


class Agreement(BaseModel):
    """The agreement of the proxy's scores with the teacher's on a set of documents."""

    documents: int
    pearson: Estimate | None
    spearman: Estimate | None
    mae: Estimate


class ThresholdAgreement(BaseModel):
    """The agreement of the proxy with the teacher on which documents pass a threshold."""

    threshold: float
    teacher_keeps: float
    proxy_keeps: float
    agreement: float
    precision: float | None
    """The share of the documents kept by the proxy that the teacher keeps too."""
    recall: float | None


class Validation(BaseModel):
    """The proxy's performance on documents that it was not trained on."""

    overall: Agreement
    by: dict[str, dict[str, Agreement]]
    thresholds: list[ThresholdAgreement]
    importances: dict[str, float]
    points: list[tuple[float, float]]
    """The teacher's and the proxy's score for some of the validation documents."""


class ProxyDescription(Record):
    """The content of proxy.json in a model folder."""

    format: int = 1
    """The format's version. A model folder can be used apart from its run, so it is versioned separately."""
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
    """Histograms of the score that the splits go by: the teacher's if it scores every document, else the proxy's."""

    documents: dict[str, dict[str, dict[int, int]]]
    """Histograms of the documents, by `cluster`, by `bucket` and by `recipe`."""
    tokens: dict[int, int]
    proxy_tokens: dict[int, dict[int, int]] = Field(default={})
    """For each bin of the teacher's score, a histogram of its tokens by the proxy's score."""
