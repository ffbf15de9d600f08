"""The stages pilot, proxy, teacher and score, and reading their results."""

import math
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.common.zstd import read_lines
from kletter_hpc.config import Config
from kletter_hpc.config.quality import FEWEST_LABELS
from kletter_hpc.stages.quality.records import Pilot, ProxyDescription, ScoreStatistics
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate.records import Sampled, decode
from kletter_hpc.stages.translate.stages import TRANSLATE, read_shards, shard_stage, task_for_each_shard
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import ONLY, Needs, Stage, Task, for_each_task, imported
from kletter_hpc.teachers import check_teacher

TEACHER_COLUMNS = ("teacher_score", "teacher_worst")
_PILOT_TASK_DOCUMENTS = 50_000


def too_few_to_score(run: RunFolder) -> str | None:
    """Return why the finished shards cannot be scored. The run then has no pilot, scores or splits."""
    translated = sum(manifest.translated for manifest in read_shards(run).values())
    if not run.config.quality or translated >= FEWEST_LABELS:
        return None
    return f"a proxy needs {FEWEST_LABELS} translated documents, and there are {translated}"


def _pilot_problem(run: RunFolder, _finished: bool) -> str | None:
    cause = shard_stage(run).is_complete(run) and too_few_to_score(run)
    return f"the pilot is too small: {cause}. Translate more, or remove [quality]" if cause else None


def teacher_identity(settings: RunSettings) -> object:
    """Return the teacher's kind and its model's digest, which decide its scores, or None without a teacher."""
    if not (quality := settings.config.quality):
        return None
    judge = [quality.engine.model, quality.engine.output_args] if quality.engine else []
    return quality.teacher, settings.models["quality.model"].digest, *judge


def _gpus_of_a_judge(config: Config) -> dict[str, int]:
    engine = config.quality and config.quality.engine
    return {"gpus_per_node": engine.gpus} if engine and config.slurm.pilot.gpus_per_node is None else {}


def _pilot_tasks(run: RunFolder) -> dict[str, Task]:
    assert run.config.quality
    shards = read_shards(run)
    size = min(run.config.quality.documents, sum(manifest.translated for manifest in shards.values()))
    count = 0 if too_few_to_score(run) else min(len(shards), math.ceil(size / _PILOT_TASK_DOCUMENTS))
    return {f"{number:03d}": Task() for number in range(count)}


PILOT = Stage(
    "pilot",
    imported("stages.quality.pilot:pilot_worker"),
    Needs(("pilot",), gpus=True, overrides=_gpus_of_a_judge),
    Pilot,
    reads=(TRANSLATE,),
    settings=lambda run: (teacher_identity(run.settings), run.config.quality.documents, run.config.quality.floor),
    tasks=_pilot_tasks,
    table="quality",
    check=lambda run, thorough: check_teacher(run.settings.teacher_setup, thorough),
    problem=_pilot_problem,
    keeps_outdated=True,
)
PROXY = Stage(
    "proxy",
    for_each_task("stages.quality.proxy_task:train_on_pilot"),
    Needs(("proxy",)),
    Manifest,
    reads=(PILOT,),
    settings=lambda run: (run.config.quality.features, (model := run.settings.language_model) and model.digest),
    tasks=lambda run: {ONLY: Task()} if PILOT.planned(run) else {},
    table="quality",
    varies=True,
    publishes=lambda _run: ("proxy/*.cbm", "proxy/*.npz", "proxy/*.json"),
)
TEACHER = Stage(
    "teacher",
    imported("stages.quality.teacher:teacher_worker"),
    Needs(("pilot", "teacher"), gpus=True),
    Manifest,
    reads=(TRANSLATE,),
    settings=lambda run: teacher_identity(run.settings),
    tasks=lambda run: {} if too_few_to_score(run) else task_for_each_shard(run),
    is_needed=lambda run: run.config.teacher_scores_all and not run.inherits_teacher_scores,
    check=PILOT.check,
    keeps_outdated=True,
)
SCORE = Stage(
    "score",
    imported("stages.quality.score:score_worker"),
    Needs(("score",)),
    Manifest,
    reads=(TRANSLATE, PROXY, TEACHER),
    settings=lambda run: "with the teacher's scores" if run.config.teacher_scores_all else None,
    tasks=lambda run: task_for_each_shard(run, TEACHER) if PROXY.planned(run) else {},
    table="quality",
    publishes=lambda _run: ("scores/[0-9]*.parquet",),
)


def read_pilot(run: RunFolder) -> Iterator[Sampled]:
    """Yield the scored documents of the pilot's finished tasks."""
    for manifest in PILOT.results(run).values():
        yield from decode(Sampled, read_lines(manifest.file(run, "pilot.zst")))


def read_proxy_description(run: RunFolder) -> ProxyDescription | None:
    manifest = PROXY.results(run).get(ONLY)
    return ProxyDescription.read(manifest.file(run, "proxy.json")) if manifest else None


def teacher_score_files(run: RunFolder, shard: str) -> list[Path]:
    """Return the files that hold the teacher's scores of a shard."""
    if run.inherits_teacher_scores:
        return run.inherited_teacher_scores(shard)
    return [TEACHER.result(run, shard).file(run, "scores.zst")]


def deciding_column(run: RunFolder) -> str:
    """Return the column of the score files that splits and a redo go by."""
    return "teacher_score" if run.config.teacher_scores_all else "proxy_score"


def read_scores(run: RunFolder, manifest: Manifest, column: str | None = None) -> list[float]:
    """Return a column of one score task, by default the deciding one, row for row with its shard's translations."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(manifest.file(run, "scores.parquet")).read([column or deciding_column(run)])[0].to_pylist()


def read_score_statistics(run: RunFolder) -> Iterator[ScoreStatistics]:
    return (ScoreStatistics.read(manifest.file(run, "statistics.json")) for manifest in SCORE.results(run).values())
