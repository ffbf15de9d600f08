"""What the stages pilot, proxy and score leave for later ones, and what their tasks are called.

A task's name ends in a fingerprint of its settings and of the tasks that it reads. So a changed setting, or a shard
that has been added or replaced, makes new tasks of just those that depend on it.
"""

import math
from collections.abc import Iterator

from pydantic import BaseModel

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.stages.prepare.shards import read_shard_manifests
from kletter_hpc.store.commit import Manifest, read_lines
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.record import Record

BEST_PER_CLUSTER = 100
_PILOT_TASK_DOCUMENTS = 50_000


class Sampled(BaseModel):
    """A document that translate set aside for a pilot and, with a score, one of the pilot."""

    draw: float
    rate: float
    """Its chance of being here. Its weight in figures for the corpus is the inverse."""
    file: str
    row: int
    cluster: str
    bucket: str
    source: str
    text: str
    chunks: list[tuple[int, int, int, int]]
    signals: list[int]
    score: float | None = None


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
    """proxy.json in a model folder."""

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


def pilot_tasks(run: RunFolder) -> dict[str, list[str]]:
    """Each with the shards whose candidates it scores."""
    quality, shards = run.config.quality, read_shard_manifests(run)
    assert quality
    settings = (quality.teacher, run.frozen.models["quality.model"].digest, quality.documents, quality.floor)
    key = fingerprint(settings, {name: manifest.attempt for name, manifest in shards.items()})
    size = min(quality.documents, sum(manifest.translated for manifest in shards.values()))
    count = min(len(shards), max(1, math.ceil(size / _PILOT_TASK_DOCUMENTS)))
    return {f"{number:03d}-{key}": list(shards)[number::count] for number in range(count)}


def proxy_task(run: RunFolder) -> str:
    assert run.config.quality
    identifier = run.frozen.models.get("checks.language_model")
    return fingerprint(list(pilot_tasks(run)), run.config.quality.features, identifier and identifier.digest)


def score_tasks(run: RunFolder) -> dict[str, str]:
    """By shard."""
    key = proxy_task(run)
    return {shard: f"{shard}-{key}" for shard in read_shard_manifests(run)}


def read_pilot(run: RunFolder) -> Iterator[Sampled]:
    """As far as it is committed."""
    for task in sorted(pilot_tasks(run).keys() & run.committed("pilot")):
        yield from map(
            Sampled.model_validate_json, read_lines(Manifest.read(run.manifest("pilot", task)).file(run, "pilot.zst"))
        )


def read_proxy_description(run: RunFolder) -> ProxyDescription | None:
    if not run.config.quality or not (path := run.manifest("proxy", proxy_task(run))).exists():
        return None
    return ProxyDescription.read(Manifest.read(path).file(run, "proxy.json"))
