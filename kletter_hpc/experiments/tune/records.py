"""The records that the stages of a folder of trials write."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import orjson
from pydantic import BaseModel, Field

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.commit import Manifest

LONGEST_JUDGED = 16_384
"""The most tokens that a document may have to be judged. A longer one would not be finished in a trial."""


class Measurement(BaseModel):
    """The speed and the faults of one engine, or of all engines that shared a node."""

    startup_seconds: float
    useful_rate: float
    """Tokens of accepted translations per second."""
    source_rate: float
    """Tokens of the sample per second, as the base config's tokenizer counts them."""
    steady: bool
    """Whether the engine had all its requests in flight, and its rate had settled."""
    chunks: int
    faults: dict[str, int]
    """The number of failed tries at the finished chunks, by fault."""


class Trial(Manifest):
    """The result of trying one candidate: its measurement, or why it failed."""

    error: str | None = None
    gpus: int = 0
    engines: int = 1
    measurement: Measurement | None = None


class Translation(BaseModel):
    """One candidate's translation of one document of the sample."""

    position: int
    """The document's position in the sample."""
    text: str
    """The translation, or an empty string if the document was rejected."""
    signals: list[int]
    retried: bool


class Scores(Manifest):
    scores: dict[str, dict[int, float]] = Field(default={})
    """The teacher's scores, by candidate and by position in the sample."""


def read_rows(path: Path) -> Iterator[Row]:
    return (Row(**orjson.loads(line)) for line in read_lines(path))


def read_translations(run: RunFolder, trial: Trial) -> dict[int, Translation]:
    lines = read_lines(trial.file(run, "translations.zst")) if trial.measurement else ()
    return {each.position: each for each in map(Translation.model_validate_json, lines)}


class Candidate(BaseModel):
    """The figures of one candidate, which make one row of the table that `kletter tune` prints."""

    name: str
    error: str | None = None
    log: str | None = None
    gpus: int = 0
    """The GPUs of all its engines together. If there are none, as with an endpoint, the figures assume one."""
    engines: int = 0
    tokens_per_gpu_second: float | None = None
    """The measured tokens of accepted translations per GPU and second."""
    steady: bool = False
    startup_seconds: float | None = None
    gpu_hours: float | None = None
    """The GPU-hours projected for the whole corpus, with one engine start for each shard."""
    chunks: int = 0
    faults: dict[str, int] = Field(default={})
    documents: int = 0
    rejected: int = 0
    unrated: int = 0
    """Its translations that a judge gave no usable rating. They are left out of its score."""
    judged_by: Literal["a metric", "a judge", "itself"] = "a metric"
    score: Estimate | None = None
    """The teacher's mean score, weighted by tokens."""
    difference: Estimate | None = None
    """Its score minus the reference candidate's, on the documents that both translated."""
    objection: str | None = None
    """The reason why it may not be chosen, if there is one."""


class Tuning(Manifest):
    """The result of `kletter tune`."""

    candidates: list[Candidate]
    reference: str | None
    """The candidate that the others are compared with: base, or the best-scoring one if base failed."""
    chosen: str | None
    config: str | None = None
    """The path of the chosen candidate's config."""
