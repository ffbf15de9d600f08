"""What the stages of a folder of trials leave, and what their tasks are called."""

from collections.abc import Iterator
from pathlib import Path

import orjson
from pydantic import BaseModel, Field

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.run import Frozen
from kletter_hpc.stages.translate.identity import settings_of
from kletter_hpc.store.commit import Manifest, read_lines
from kletter_hpc.store.folder import RunFolder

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


def sample_task(run: RunFolder) -> str:
    assert run.config.tune
    return fingerprint(run.frozen.index_task, run.config.tune.tokens)


def sample_path(run: RunFolder) -> Path:
    return Manifest.read(run.manifest("sample", sample_task(run))).file(run, "sample.zst")


def read_rows(path: Path) -> Iterator[Row]:
    return (Row(**orjson.loads(line)) for line in read_lines(path))


def read_sample(run: RunFolder) -> list[Row]:
    return list(read_rows(sample_path(run)))


def trial_tasks(run: RunFolder) -> dict[str, str]:
    """By candidate, without those that cannot run."""
    assert run.config.tune
    shared = sample_task(run), run.config.tune.minutes, run.config.tune.documents, run.config.trial_gpus

    def key(own: Frozen) -> str:
        return fingerprint(shared, settings_of(own), own.config.model_dump(include={"engine", "checks"}))

    return {name: f"{name}-{key(own)}" for name, own in run.frozen.candidates.items() if isinstance(own, Frozen)}


def read_trials(run: RunFolder) -> dict[str, Trial]:
    """By candidate, as far as they are committed."""
    paths = {name: run.manifest("trial", task) for name, task in trial_tasks(run).items()}
    return {name: Trial.read(path) for name, path in paths.items() if path.exists()}


def read_translations(run: RunFolder, trial: Trial) -> dict[int, Translation]:
    lines = read_lines(trial.file(run, "translations.zst")) if trial.measurement else ()
    return {each.position: each for each in map(Translation.model_validate_json, lines)}


def judge_task(run: RunFolder) -> str:
    quality = run.config.quality
    teacher = quality and (quality.teacher, run.frozen.models["quality.model"].digest)
    return fingerprint(teacher, {name: trial.attempt for name, trial in read_trials(run).items()})


def read_scores(run: RunFolder) -> dict[str, dict[int, float]]:
    return Scores.read(run.manifest("judge", judge_task(run))).scores if run.config.quality else {}
