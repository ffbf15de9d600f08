"""What the stages of an ablation leave, and what their tasks are called. A name ends in a fingerprint of what decides
its result, so a further arm or seed trains nothing again."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config import Config
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import RunFolder

CORE = "Core Avg"
_APART = {"seeds", "micro_batch_size", "nodes", "checkpoint_minutes", "validation_tokens", "branch_step"}

Curve = list[tuple[int, float]]
"""Steps and losses."""


class Training(NamedTuple):
    arm: str
    seed: int


class Trained(Manifest):
    training_loss: Curve
    validation_loss: Curve
    """On the arm's own validation set."""


class Evaluated(Manifest):
    items: dict[str, list[float]]
    """By column, the result of each question."""
    losses: dict[str, list[float]]
    """By validation set, the loss on each sequence."""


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


def _data_key(run: RunFolder, arm: str) -> str:
    experiment = run.experiment
    tokens = experiment.models["model.tokenizer"].digest, experiment.end_token, experiment.config.tokens_needed(arm)
    return fingerprint(experiment.corpora[arm].digest, tokens)


def data_task(run: RunFolder, arm: str) -> str:
    return fingerprint(_data_key(run, arm), run.experiment.config.train.validation_tokens)


def tokenize_tasks(run: RunFolder) -> dict[str, str]:
    """Each with an arm that needs it."""
    return {data_task(run, arm): arm for arm, corpus in run.experiment.corpora.items() if corpus.inputs}


def training_stage(run: RunFolder, arm: str) -> str:
    return "anneal" if run.experiment.config.arms[arm].branch_from else "train"


def training_task(run: RunFolder, training: Training) -> str:
    config, parent = run.experiment.config, run.experiment.config.arms[training.arm].branch_from
    model = run.experiment.models["model.name"].digest, config.model.overrides
    start = parent and training_task(run, Training(parent, training.seed))
    schedule = config.train.model_dump(exclude=_APART), config.branch_point(training.arm)
    key = fingerprint(_data_key(run, training.arm), model, schedule, start)
    return f"{training.arm}-{training.seed}-{key}"


def trainings(run: RunFolder) -> list[Training]:
    return [Training(arm, seed) for arm in run.experiment.config.arms for seed in run.experiment.config.train.seeds]


def training_tasks(run: RunFolder, stage: str) -> dict[str, Training]:
    return {training_task(run, each): each for each in trainings(run) if training_stage(run, each.arm) == stage}


def read_trained(run: RunFolder, training: Training) -> Trained:
    return Trained.read(run.manifest(training_stage(run, training.arm), training_task(run, training)))


def validation_arms(run: RunFolder) -> list[str]:
    """One for each validation set. The splits of a run share theirs."""
    first: dict[object, str] = {}
    for arm, corpus in run.experiment.corpora.items():
        first.setdefault(tuple(corpus.validation) or corpus.digest, arm)
    return list(first.values())


def evaluate_tasks(run: RunFolder) -> dict[str, Training]:
    settings = run.experiment.config.evaluate.model_dump(include={"tasks", "shots"}), run.experiment.tasks_digest
    key = fingerprint(settings, {arm: data_task(run, arm) for arm in validation_arms(run)})
    return {f"{training_task(run, each)}-{key}": each for each in trainings(run)}


def results_task(run: RunFolder) -> str:
    return fingerprint(list(evaluate_tasks(run)), list(run.experiment.config.evaluate.tasks))


def read_results(config: Config) -> Results | None:
    """Of the ablation that a run's report is to show."""
    path = config.path(config.report.ablation) / "results.json" if config.report.ablation else None
    return Results.read(path) if path and path.exists() else None
