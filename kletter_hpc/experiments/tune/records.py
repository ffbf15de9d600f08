"""The records that the stages of a folder of trials write."""

from collections.abc import Iterator
from pathlib import Path

import orjson
from pydantic import BaseModel, Field

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.commit import Manifest

LONGEST_JUDGED = 16_384
"""Tokens. A longer document would not be finished in a trial."""


class Measurement(BaseModel):
    """Of one engine, or of all that shared a node."""

    startup_seconds: float
    useful_rate: float
    """Tokens of accepted translations per second."""
    source_rate: float
    """Tokens of the sample per second, as the base config's tokenizer counts them."""
    steady: bool
    """The engine had all its requests in flight, and its rate had settled."""
    chunks: int
    faults: dict[str, int]
    """Failed tries at those chunks."""


class Trial(Manifest):
    error: str | None = None
    gpus: int = 0
    engines: int = 1
    measurement: Measurement | None = None


class Translation(BaseModel):
    position: int
    """In the sample."""
    text: str
    """Empty if it was rejected."""
    signals: list[int]
    retried: bool


class Scores(Manifest):
    scores: dict[str, dict[int, float]] = Field(default={})
    """The teacher's, by candidate and position."""


def read_rows(path: Path) -> Iterator[Row]:
    return (Row(**orjson.loads(line)) for line in read_lines(path))


def read_translations(run: RunFolder, trial: Trial) -> dict[int, Translation]:
    lines = read_lines(trial.file(run, "translations.zst")) if trial.measurement else ()
    return {each.position: each for each in map(Translation.model_validate_json, lines)}


class Candidate(BaseModel):
    name: str
    error: str | None = None
    log: str | None = None
    gpus: int = 0
    """Of its engines together. Without any, as with an endpoint, an engine counts as one."""
    engines: int = 0
    tokens_per_gpu_second: float | None = None
    """Useful output, measured."""
    steady: bool = False
    startup_seconds: float | None = None
    gpu_hours: float | None = None
    """Projected for the corpus, with one start for each shard."""
    chunks: int = 0
    faults: dict[str, int] = Field(default={})
    documents: int = 0
    rejected: int = 0
    score: Estimate | None = None
    """The teacher's mean by token."""
    difference: Estimate | None = None
    """From the reference, on the documents that both translated."""
    objection: str | None = None
    """Why it may not be chosen."""


class Tuning(Manifest):
    candidates: list[Candidate]
    reference: str | None
    chosen: str | None
    config: str | None = None
    """The path of the chosen candidate's config."""
