"""The stages of an ablation. Each task depends on its own arm alone, so a further arm or seed trains nothing again."""

from dataclasses import replace
from functools import partial
from typing import Any

from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.processes import check_installed
from kletter_hpc.experiments.ablate.records import Trained, Training
from kletter_hpc.stages.release.results import Results
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import Needs, Stage, Task, for_each_task, imported

# These keys of [train] do not change a trained model.
_IRRELEVANT_KEYS = {"seeds", "micro_batch_size", "nodes", "checkpoint_minutes", "validation_tokens", "branch_step"}


def trainings(run: AblationFolder) -> list[Training]:
    """Return every combination of an arm and a seed."""
    return [Training(arm, seed) for arm in run.config.arms for seed in run.config.train.seeds]


def validation_arms(run: AblationFolder) -> list[str]:
    """Return one arm for each validation set. The splits of one run share a validation set."""
    first: dict[object, str] = {}
    for arm, corpus in run.settings.corpora.items():
        first.setdefault(tuple(corpus.validation) or corpus.digest, arm)
    return list(first.values())


def tokenized_as(run: AblationFolder, arm: str) -> str:
    """Return the first arm that needs the same tokens, whose tokenize task serves both."""
    return next(other for other in run.config.arms if _data_key(run, other) == _data_key(run, arm))


def _data_key(run: AblationFolder, arm: str) -> object:
    """Return the values that decide which tokens an arm trains on."""
    settings = run.settings
    tokenizer = settings.models["model.tokenizer"].digest, settings.end_token
    return settings.corpora[arm].digest, tokenizer, run.config.tokens_needed(arm)


def _training_tasks(run: AblationFolder, annealing: bool) -> dict[str, Task]:
    tasks = {}
    for arm, seed in trainings(run):
        if bool(parent := run.config.arms[arm].branch_from) == annealing:
            # The settings name the data, since a tokenize task also depends on the size of the validation set.
            reads: dict[Stage[Any], list[str]] = {TOKENIZE: [], TRAIN: [Training(parent, seed).label] if parent else []}
            tasks[Training(arm, seed).label] = Task((_data_key(run, arm), run.config.branch_point(arm)), reads)
    return tasks


def _evaluate_settings(run: AblationFolder) -> object:
    config, losses = run.config, {arm: _data_key(run, arm) for arm in validation_arms(run)}
    return (
        config.evaluate.tasks,
        config.evaluate.shots,
        run.settings.tasks_digest,
        losses,
        config.train.validation_tokens,
    )


TOKENIZE = Stage(
    "tokenize",
    for_each_task("experiments.ablate.tokenize:tokenize"),
    Needs(("tokenize",)),
    Manifest,
    settings=lambda run: run.config.train.validation_tokens,
    tasks=lambda run: {
        tokenized_as(run, arm): Task(_data_key(run, arm))
        for arm, corpus in run.settings.corpora.items()
        if corpus.inputs
    },
    keeps_outdated=True,
)
TRAIN: Stage[Trained] = Stage(
    "train",
    for_each_task("experiments.ablate.train:train"),
    Needs(("train",), gpus=True, nodes=lambda config: config.train.nodes),
    Trained,
    reads=(TOKENIZE,),
    settings=lambda run: (
        run.settings.models["model.name"].digest,
        run.config.model.overrides,
        run.config.train.model_dump(exclude=_IRRELEVANT_KEYS),
    ),
    tasks=partial(_training_tasks, annealing=False),
    check=check_installed,
    keeps_outdated=True,
    paid=("*",),
    assist=partial(imported("experiments.ablate.train:assist"), "train"),
)
ANNEAL = replace(
    TRAIN,
    name="anneal",
    reads=(TOKENIZE, TRAIN),
    tasks=partial(_training_tasks, annealing=True),
    assist=partial(imported("experiments.ablate.train:assist"), "anneal"),
)
EVALUATE = Stage(
    "evaluate",
    for_each_task("experiments.ablate.evaluate:evaluate"),
    Needs(("evaluate",), gpus=True),
    Manifest,
    reads=(TRAIN, ANNEAL),
    settings=_evaluate_settings,
    tasks=lambda run: {each.label: Task(reads={TRAIN: [each.label], ANNEAL: [each.label]}) for each in trainings(run)},
    check=check_installed,
    keeps_outdated=True,
)
RESULTS = Stage(
    "results",
    for_each_task("experiments.ablate.results:write_results"),
    Needs(("report",)),
    Results,
    reads=(EVALUATE,),
    settings=lambda run: (list(run.config.evaluate.tasks), list(EVALUATE.planned(run))),
    editable=lambda _run: ["results.json"],
    reads_usage=True,
)
PAGE = Stage(
    "report",
    for_each_task("experiments.ablate.results:write_page"),
    Needs(("report",)),
    Manifest,
    reads=(RESULTS,),
    editable=lambda _run: ["report/index.html"],
)


def training_stage(run: AblationFolder, arm: str) -> Stage[Trained]:
    return ANNEAL if run.config.arms[arm].branch_from else TRAIN


def read_trained(run: AblationFolder, training: Training) -> Trained:
    return training_stage(run, training.arm).result(run, training.label)
