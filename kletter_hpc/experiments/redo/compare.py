"""The compare stage, in which the teacher scores a redo's new translations, so that merge can go by its scores."""

from collections.abc import Iterator
from contextlib import contextmanager

from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.experiments.redo.stages import COMPARE
from kletter_hpc.stages.quality.scoring import lazy_teacher
from kletter_hpc.stages.quality.teacher import score_shard
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.stage import Worker


@contextmanager
def compare_worker(run: RedoFolder) -> Iterator[Worker]:
    with lazy_teacher(run) as teacher_for:

        def score_new_versions(attempt: Attempt) -> None:
            shard = COMPARE.label(run, attempt.task)
            # A shard that was purged after it had been merged is no task any more. Its saved scores still serve.
            manifest = TRANSLATE.result(run, shard) if shard in TRANSLATE.planned(run) else None
            score_shard(run, attempt, teacher_for, run, shard, manifest)

        yield score_new_versions
