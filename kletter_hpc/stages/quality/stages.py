"""The stages pilot, proxy and score, and reading their results."""

import math
from collections.abc import Iterator

from kletter_hpc.common.zstd import read_lines
from kletter_hpc.config.quality import FEWEST_LABELS
from kletter_hpc.stages.quality.records import ProxyDescription, ScoreStatistics
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import Sampled, decode
from kletter_hpc.stages.translate.stages import TRANSLATE, read_shards, shard_stage, task_for_each_shard
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import ONLY, Needs, Stage, Task, for_each_task, imported
from kletter_hpc.teachers.pool import check_teacher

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


def teacher_identity(run: RunFolder) -> object:
    """Return the teacher's kind and its model's digest, which decide its scores, or None without a teacher."""
    return run.config.quality and (run.config.quality.teacher, run.settings.models["quality.model"].digest)


def _pilot_tasks(run: RunFolder) -> dict[str, Task]:
    assert run.config.quality
    shards = read_shards(run)
    size = min(run.config.quality.documents, sum(manifest.translated for manifest in shards.values()))
    count = 0 if too_few_to_score(run) else min(len(shards), math.ceil(size / _PILOT_TASK_DOCUMENTS))
    return {f"{number:03d}": Task() for number in range(count)}


PILOT = Stage(
    "pilot",
    imported("stages.quality.pilot:pilot_worker"),
    Needs(("pilot",), gpus=True),
    Manifest,
    reads=(TRANSLATE,),
    settings=lambda run: (teacher_identity(run), run.config.quality.documents, run.config.quality.floor),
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
SCORE = Stage(
    "score",
    imported("stages.quality.score:score_worker"),
    Needs(("score",)),
    Manifest,
    reads=(TRANSLATE, PROXY),
    tasks=lambda run: task_for_each_shard(run) if PROXY.planned(run) else {},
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


def read_scores(run: RunFolder, manifest: Manifest) -> list[float]:
    """Return the scores of one score task, row for row with its shard's translations."""
    import pyarrow.parquet as pq

    return pq.ParquetFile(manifest.file(run, "scores.parquet")).read(["proxy_score"])[0].to_pylist()


def read_score_statistics(run: RunFolder) -> Iterator[ScoreStatistics]:
    return (ScoreStatistics.read(manifest.file(run, "statistics.json")) for manifest in SCORE.results(run).values())
