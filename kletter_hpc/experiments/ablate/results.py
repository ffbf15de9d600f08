"""The results stage, which writes the paper's table and every difference between two arms with its interval."""

from collections import defaultdict
from importlib.metadata import version
from itertools import combinations
from typing import Literal

import numpy as np

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.estimate import Estimate
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.records import Evaluated, Training
from kletter_hpc.experiments.ablate.stages import EVALUATE, RESULTS, read_trained, training_stage
from kletter_hpc.experiments.ablate.statistics import Table, estimate
from kletter_hpc.stages.release.ablation import ablation_section
from kletter_hpc.stages.release.render import render
from kletter_hpc.stages.release.results import CORE, ArmResult, Curve, Difference, Results
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit
from kletter_hpc.store.usage import describe_source, read_snapshot

_LOSS = "loss on "

Measures = dict[str, list[Table]]
"""The tables of each measure, by its name. The measure is the average of their means."""


def write_results(run: AblationFolder, attempt: Attempt) -> None:
    config = run.config
    evaluated: dict[str, list[Evaluated]] = defaultdict(list)
    for label in EVALUATE.planned(run):
        evaluated[Training.of(label).arm].append(Evaluated.read(EVALUATE.manifest_path(run, label)))
    columns = list(config.evaluate.tasks)
    sizes = {tuple(len(each.items[column]) for column in columns) for seeds in evaluated.values() for each in seeds}
    if len(sizes) > 1:
        raise PermanentError(
            f"a benchmark's data changed between evaluations; remove {run.work('evaluate')} and run again"
        )
    measures, usage = {arm: _measures(columns, seeds) for arm, seeds in evaluated.items()}, read_snapshot(run)
    results = Results(
        attempt=attempt.id,
        model=config.model.name,
        steps=config.train.steps,
        tokens=config.train.steps * config.train.batch_size * config.train.sequence_length,
        seeds=config.train.seeds,
        shots=config.evaluate.shots,
        questions=dict(zip(columns, sizes.pop(), strict=True)),
        arms={arm: _arm(run, arm, arm_measures) for arm, arm_measures in measures.items()},
        differences=[each for other, arm in combinations(measures, 2) for each in compare(arm, other, measures)],
        gpu_hours=sum(each.gpu_hours for each in usage),
        gpu_hours_source=describe_source(usage),
    )
    files.replace(run.path / "results.json", results.model_dump_json(indent=1).encode())
    commit(attempt, results)


def write_page(run: AblationFolder, attempt: Attempt) -> None:
    section = ablation_section(RESULTS.result(run))
    page = render("ablation.html", {"title": run.path.name, "version": version("kletter-hpc"), "ablation": section})
    files.replace(run.path / "report" / "index.html", page.encode())
    commit(attempt, Manifest(attempt=attempt.id))


def _measures(columns: list[str], seeds: list[Evaluated]) -> Measures:
    tasks = {column: [np.array([each.items[column] for each in seeds])] for column in columns}
    core = {CORE: [table for (table,) in tasks.values()]} if tasks else {}
    return tasks | core | {_LOSS + name: [np.array([each.losses[name] for each in seeds])] for name in seeds[0].losses}


def compare(arm: str, other: str, measures: dict[str, Measures]) -> list[Difference]:
    """Return the paired difference between two arms in each measure, with its verdict."""
    differences = []
    for name, tables in measures[arm].items():
        found = estimate(
            [table - other_table for table, other_table in zip(tables, measures[other][name], strict=True)]
        )
        verdict = _verdict(found, seeds=len(tables[0]), lower_is_better=name.startswith(_LOSS))
        differences.append(Difference(arm=arm, other=other, measure=name, difference=found, verdict=verdict))
    return differences


def _verdict(
    found: Estimate, seeds: int, lower_is_better: bool
) -> Literal["better", "worse", "within noise", "one seed"]:
    if found.low <= 0 <= found.high:
        return "within noise"
    if seeds == 1:
        return "one seed"
    return "better" if (found.value < 0) == lower_is_better else "worse"


def _arm(run: AblationFolder, arm: str, measures: Measures) -> ArmResult:
    config = run.config
    trainings = [Training(arm, seed) for seed in config.train.seeds]
    trained = [read_trained(run, each) for each in trainings]
    tasks = {
        stage.planned(run)[each.label].name for stage in (training_stage(run, arm), EVALUATE) for each in trainings
    }
    means = {name: np.mean([table.mean(1) for table in tables], 0) for name, tables in measures.items()}
    return ArmResult(
        branch_from=config.arms[arm].branch_from,
        scores={name: estimate(tables) for name, tables in measures.items() if not name.startswith(_LOSS)},
        losses={name.removeprefix(_LOSS): values.mean() for name, values in means.items() if name.startswith(_LOSS)},
        by_seed={
            seed: {name: values[i] for name, values in means.items()} for i, seed in enumerate(config.train.seeds)
        },
        training_loss=_mean_curve([each.training_loss for each in trained]),
        validation_loss=_mean_curve([each.validation_loss for each in trained]),
        gpu_hours=sum(usage.gpu_hours for usage in read_snapshot(run) if usage.task in tasks),
    )


def _mean_curve(curves: list[Curve]) -> Curve:
    by_step = [dict(curve) for curve in curves]
    steps = sorted(set.intersection(*map(set, by_step)))
    return [(step, float(np.mean([losses[step] for losses in by_step]))) for step in steps]
