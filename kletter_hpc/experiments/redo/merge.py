"""The merge stage, which writes each of the parent's shards with the better version of each document."""

import heapq
from collections.abc import Iterator
from functools import cache
from itertools import dropwhile, repeat, takewhile
from pathlib import Path
from typing import NamedTuple

from kletter_hpc.common.parallel import batched
from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.experiments.redo.stages import new_score_files, parent_shards
from kletter_hpc.stages.prepare.chosen import input_rows
from kletter_hpc.stages.prepare.shards import Index, ShardReader, read_index
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS
from kletter_hpc.stages.quality.proxy_task import proxy_of
from kletter_hpc.stages.quality.stages import SCORE, read_scores
from kletter_hpc.stages.quality.teacher_scores import TeacherScores, key_of
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.output import ShardWriter
from kletter_hpc.stages.translate.records import Origin, Rejected, ShardManifest, Translated
from kletter_hpc.stages.translate.restore import restore_shard
from kletter_hpc.stages.translate.stages import TRANSLATE, shard_stage
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit
from kletter_hpc.text.tokens import load_counter


class Version(NamedTuple):
    """One version of a document: the parent's, or the redo's."""

    position: int
    """The document's place in the corpus."""
    record: Translated | Rejected
    signals: list[int]
    score: float
    """Its merit. The parent's teacher or proxy scores both versions, so that they are on one scale."""


def merge(run: RedoFolder, attempt: Attempt) -> None:
    """Write one shard with the better version of each document, or link the parent's shard if nothing improves."""
    if restore_shard(run, attempt, run.corpus):
        return
    identity.fix(run)
    index, shard = read_index(run.corpus), attempt.task
    before = shard_stage(run.parent).result(run.parent, shard)
    passes = [
        TRANSLATE.result(run, name) for name, each in read_index(run).shards.items() if shard in parent_shards(each)
    ]
    newer = _new_versions(run, index, shard, passes)
    new, replaced = next(newer, None), 0
    if new:
        rows = ShardReader(run.corpus, index.shards[shard]).in_order()
        attempt.beat.units = index.shards[shard].rows
        with ShardWriter(run, attempt, index) as writer:
            writer.statistics.inherit_retries(run.parent, before)
            for row, kept in zip(rows, _old_versions(run, index, shard, before), strict=True):
                if new and new.position == kept.position:
                    if new.score >= kept.score:
                        new.record.bucket = kept.record.bucket
                        new.record.source_token_count = kept.record.source_token_count
                        kept, replaced = new, replaced + 1
                    new = next(newer, None)
                writer.add(row, kept.record, kept.signals)
                attempt.beat.units_done += 1
                attempt.check_stop()
            if replaced:
                writer.commit(name for manifest in (before, *passes) for name in manifest.splitters)
                return
        attempt.discard_drafts()
    _link(run, attempt, before)


def _link(run: RedoFolder, attempt: Attempt, before: ShardManifest) -> None:
    """Commit the parent's shard unchanged. It keeps the parent's checksums, so that damage there shows here too."""
    stored = []
    for file in before.files:
        files.link(file.locate(run.parent), path := attempt.folder / Path(file.path).name)
        stored.append(file.model_copy(update={"path": str(path.relative_to(run.path))}))
    commit(attempt, before.model_copy(update={"attempt": attempt.id, "files": stored}))


def _goes_by_scores(run: RedoFolder) -> bool:
    assert run.config.redo
    return run.config.redo.picks_translations and not run.config.redo.new_wins and SCORE.is_complete(run.parent)


def _merit_without_scores(run: RedoFolder, record: Translated) -> float:
    assert run.config.redo
    return 0 if run.config.redo.new_wins else -len(record.warnings)


def _old_versions(run: RedoFolder, index: Index, shard: str, manifest: ShardManifest) -> Iterator[Version]:
    parent, starts, by_score = run.parent, index.file_starts(), _goes_by_scores(run)
    column = "teacher_score" if run.settings.by_teacher else "proxy_score"
    scores = read_scores(parent, SCORE.result(parent, shard), column) if by_score else repeat(0.0, manifest.translated)
    translated = zip(manifest.read_translated(parent), manifest.read_signals(parent), scores, strict=True)
    return heapq.merge(
        (
            Version(
                _position(starts, record.origin),
                record,
                signals.counts,
                score if by_score else _merit_without_scores(run, record),
            )
            for record, signals, score in translated
        ),
        (
            Version(_position(starts, record.origin), record, [], float("-inf"))
            for record in manifest.read_rejected(parent)
        ),
    )


def _new_versions(run: RedoFolder, index: Index, shard: str, passes: list[ShardManifest]) -> Iterator[Version]:
    proxy, counter = cache(lambda: proxy_of(run.parent)), load_counter(run.settings.corpus_tokenizer.path)
    starts, by_score = index.file_starts(), _goes_by_scores(run)
    teacher = TeacherScores(new_score_files(run, shard)) if run.settings.by_teacher else None
    # The redo's shards hold the rows of several of the parent's, each in one stretch.
    rows = set(input_rows(run.corpus, index, shard))
    pairs = (pair for each in passes for pair in zip(each.read_translated(run), each.read_signals(run), strict=True))
    from_here = dropwhile(lambda pair: _position(starts, pair[0].origin) not in rows, pairs)
    in_shard = takewhile(lambda pair: _position(starts, pair[0].origin) in rows, from_here)
    for batch in batched(in_shard, lambda pair: len(pair[0].text), BATCH_CHARACTERS):
        texts, signals = [record.text for record, _ in batch], [source.counts for _, source in batch]
        if not by_score:
            scores = [_merit_without_scores(run, record) for record, _ in batch]
        elif teacher:
            scores = [(teacher.get(key_of(record)) or (0, 0))[0] for record, _ in batch]
        else:
            scores = proxy().score(texts, signals).tolist()
        for (record, source), tokens, score in zip(batch, counter.count_each(texts), scores, strict=True):
            record.token_count = tokens
            if not record.passed_through:
                yield Version(_position(starts, record.origin), record, source.counts, round(score, 6))


def _position(starts: dict[str, int], origin: Origin) -> int:
    return starts[origin.file] + origin.row
