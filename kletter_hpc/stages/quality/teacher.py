"""The teacher stage, in which the teacher scores every translation of a shard."""

import contextlib
from collections.abc import Iterator
from functools import partial
from itertools import chain

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.quality.scoring import TeacherFor, chunk_pairs, lazy_teacher, score_and_save
from kletter_hpc.stages.quality.stages import TEACHER, teacher_identity
from kletter_hpc.stages.quality.teacher_scores import SCORES, TeacherScores, key_of
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import ShardManifest
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store import files, journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.stage import Worker
from kletter_hpc.teachers.base import Pairs


@contextlib.contextmanager
def teacher_worker(run: RunFolder) -> Iterator[Worker]:
    with lazy_teacher(run) as teacher_for:
        yield partial(_score_finished_shard, run, teacher_for)


def _score_finished_shard(run: RunFolder, teacher_for: TeacherFor, attempt: Attempt) -> None:
    shard = TEACHER.label(run, attempt.task)
    score_shard(run, attempt, teacher_for, run.corpus, shard, shard_stage(run).result(run, shard))


def score_shard(
    run: RunFolder,
    attempt: Attempt,
    teacher_for: TeacherFor,
    sources: RunFolder,
    shard: str,
    manifest: ShardManifest | None,
) -> None:
    """Commit the scores of a shard whose rows are in `sources`. Only translations that have none yet are scored."""
    # The scores cost GPU-hours, so a copy of them outside work/ outlasts a purge.
    copy = run.path / "teacher-scores" / f"{attempt.stage}-{shard}-{fingerprint(teacher_identity(run.settings))}.zst"
    earlier = TeacherScores()
    with contextlib.suppress(FileNotFoundError, KletterError):
        earlier = TeacherScores([copy])
    known = TeacherScores(rows=chain(earlier.rows(), (row for _, row in journal.earlier_records(attempt.folder))))

    def unscored(manifest: ShardManifest) -> Iterator[tuple[tuple[int], Pairs]]:
        rows: Iterator[Row] | None = None
        for record in manifest.read_translated(run):
            if record.passed_through or known.get(key := key_of(record)):
                attempt.beat.units_done += 1
                continue
            rows = rows or ShardReader(sources, read_index(sources).shards[shard]).in_order()
            row = next(row for row in rows if row.row == record.origin.row and row.file == record.origin.file)
            yield (key,), chunk_pairs(row.text, record.text, record.chunks)

    attempt.beat.units = manifest.translated if manifest else 0
    scored = score_and_save(attempt, teacher_for, unscored(manifest) if manifest else ())
    scores = TeacherScores(rows=chain(known.rows(), ((key, *score) for (key,), score in scored if score)))
    files.replace(copy, content := scores.encode())
    files.replace(attempt.folder / SCORES, content)
    commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, attempt.folder / SCORES)]))
