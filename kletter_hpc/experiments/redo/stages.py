"""The stages in which a redo differs from a run."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from kletter_hpc.stages.prepare.shards import Shard, find_index, read_index
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.quality.stages import TEACHER
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.progress import Counts, Documents, count_translation
from kletter_hpc.stages.translate.stages import (
    TRANSLATE,
    missing_sources,
    published_shards,
    reopened_shards,
    shard_tasks,
    unlisted_shards,
)
from kletter_hpc.store.attempts import Heartbeat
from kletter_hpc.store.stage import Needs, Task, for_each_task, imported


def parent_shards(shard: Shard) -> set[str]:
    """Return the parent's shards from which one of a redo's shards has its rows."""
    return {task.partition("-")[0] for task in shard.parts}


def new_score_files(run: RunFolder, shard: str) -> list[Path]:
    """Return the files with the teacher's scores of the new versions of one of the parent's shards."""
    names = (name for name, each in read_index(run).shards.items() if shard in parent_shards(each))
    return [COMPARE.result(run, name).file(run, "scores.zst") for name in names]


def _unmerged_shards(run: RunFolder) -> dict[str, Task] | None:
    """Return the translate tasks, without those that were lost after their translations had been merged."""
    if (tasks := shard_tasks(run)) is None:
        return None
    shards, committed = read_index(run).shards, run.committed(TRANSLATE.name)
    merged = published_shards(run) | run.committed(MERGE.name)
    return {name: task for name, task in tasks.items() if name in committed or parent_shards(shards[name]) - merged}


def _merge_tasks(run: RunFolder) -> dict[str, Task] | None:
    """Return a task for each of the parent's shards from which the redo picks."""
    picked = {task.partition("-")[0] for task in run.settings.prepare_tasks}
    return (tasks := shard_tasks(run.corpus)) and {shard: task for shard, task in tasks.items() if shard in picked}


PICK = replace(PREPARE, worker=for_each_task("experiments.redo.pick:pick"), reads=())
TRANSLATE_AGAIN = replace(
    TRANSLATE,
    tasks=_unmerged_shards,
    problem=lambda _run, _finished: None,  # Most of its rows may fail again. The limit is for the merged corpus.
    publishes=lambda _run: (),
    restorable=unlisted_shards,
    prove=None,
    expected=lambda _run: {},
)
COMPARE = replace(
    TEACHER,
    name="compare",
    worker=imported("experiments.redo.compare:compare_worker"),
    reads=(TRANSLATE_AGAIN,),
    tasks=lambda run: {shard: Task(reads={TRANSLATE_AGAIN: [shard]}) for shard in shard_tasks(run) or ()},
    is_needed=lambda run: run.inherits_teacher_scores,
)
MERGE = replace(
    TRANSLATE,
    name="merge",
    worker=for_each_task("experiments.redo.merge:merge"),
    needs=Needs(("score",)),
    reads=(TRANSLATE_AGAIN, COMPARE),
    tasks=_merge_tasks,
    check=lambda _run, _thorough: [],
    restorable=lambda run: published_shards(run) | reopened_shards(run, "merge"),
    obstacle=lambda run, shard: missing_sources(run.corpus, shard),
    useful_tokens=None,
)


def count_redo(run: RunFolder, beats: list[Heartbeat]) -> Counts:
    """Return the counts of the merged corpus, with those of the second pass under `redone`."""
    counts, manifests, index = count_translation(run, beats), MERGE.results(run).values(), find_index(run.corpus)
    rejects = sum((Counter(manifest.rejected) for manifest in manifests), Counter[str]())
    models = sum((Counter(manifest.models) for manifest in manifests), Counter[str]())
    counts.redone, counts.rejects, counts.models = counts.documents, dict(rejects.most_common()), dict(models)
    counts.skips = index.skipped if index else {}
    counts.documents = Documents(
        total=index.rows if index else 0,
        skipped=sum(counts.skips.values()),
        translated=models.total(),
        rejected=rejects.total(),
        committed=models.total() + rejects.total(),
    )
    return counts
