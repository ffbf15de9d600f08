"""The merge stage: one of the parent's shards, with the better version of each document."""

import heapq
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic_core import from_json

from kletter_hpc.common.parallel import batched
from kletter_hpc.stages.documents import output_lines, shard_scores
from kletter_hpc.stages.prepare.shards import (
    Index,
    ShardManifest,
    ShardReader,
    read_index,
    read_shard_manifests,
    read_statistics,
)
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS, proxy_of
from kletter_hpc.stages.quality.records import score_tasks
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.output import ShardWriter
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, read_lines
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.text.tokens import load_counter

_REJECTED = float("-inf")


class Version(NamedTuple):
    position: int
    """In the corpus."""
    record: dict[str, Any]
    signals: list[int]
    score: float
    """By the parent's proxy, so that both versions are on one scale."""


def merge(attempt: Attempt) -> None:
    run, index = attempt.run, read_index(attempt.run.corpus)
    assert index
    identity.fix(run)
    before = read_shard_manifests(run.parent)[attempt.task]
    newer = _new_versions(run, index, attempt.task)
    new, replaced = next(newer, None), 0
    if new or not before.models:
        rows = chain.from_iterable(ShardReader(run.corpus, index.shards[attempt.task]).in_order())
        attempt.beat.units = index.shards[attempt.task].rows
        with ShardWriter(attempt, index) as writer:
            writer.statistics.inherit_retries(read_statistics(run.parent, before), before.wasted_tokens)
            for row, kept in zip(rows, _old_versions(run, index, attempt.task, before), strict=True):
                if new and new.position == kept.position:
                    if new.score >= kept.score:
                        new.record.update({key: kept.record[key] for key in ("bucket", "source_token_count")})
                        kept, replaced = new, replaced + 1
                    new = next(newer, None)
                writer.add(row, kept.record, kept.signals)
                attempt.beat.units_done += 1
                attempt.check_stop()
            if replaced or not before.models:
                again = read_shard_manifests(run, "translate").values()
                return writer.commit(name for manifest in (before, *again) for name in manifest.splitters)
        attempt.discard_drafts()
    return _link(attempt, before)


def _link(attempt: Attempt, before: ShardManifest) -> None:
    """The checksums stay the parent's, so that a file that was damaged there does not pass for whole here."""
    run, stored = attempt.run, []
    for file in before.files:
        files.link(run.parent.path / file.path, path := attempt.folder / Path(file.path).name)
        stored.append(file.model_copy(update={"path": str(path.relative_to(run.path))}))
    commit(attempt, before.model_copy(update={"attempt": attempt.id, "files": stored}))


def _old_versions(run: RunFolder, index: Index, shard: str, manifest: ShardManifest) -> Iterator[Version]:
    parent, starts = run.parent, index.file_starts()
    scores = shard_scores(parent, score_tasks(parent)[shard]) if run.frozen.redo_below is not None else None
    translated = zip(
        map(from_json, output_lines(parent, "translated", shard)),
        _signals(parent, manifest),
        scores or repeat(0.0, manifest.translated),
        strict=True,
    )
    model = parent.config.engine.model  # for the records that do not name it
    rejected = map(from_json, output_lines(parent, "rejected", shard))
    return heapq.merge(
        (Version(_position(starts, r["origin"]), r | {"model": r.get("model", model)}, s, v) for r, s, v in translated),
        (Version(_position(starts, record["origin"]), record, [], _REJECTED) for record in rejected),
    )


def _new_versions(run: RunFolder, index: Index, shard: str) -> Iterator[Version]:
    proxy = cache(lambda: proxy_of(run.parent))
    counter = load_counter(run.frozen.corpus_tokenizer.path)
    for batch in batched(_translated_again(run, index, shard), lambda new: len(new.record["text"]), BATCH_CHARACTERS):
        texts = [new.record["text"] for new in batch]
        by_score = run.frozen.redo_below is not None
        scores = proxy().score(texts, [new.signals for new in batch]).tolist() if by_score else [0.0] * len(batch)
        for new, tokens, score in zip(batch, counter.count_each(texts), scores, strict=True):
            new.record["token_count"] = tokens
            if not new.record["passed_through"]:
                yield new._replace(score=round(score, 6))


def _translated_again(run: RunFolder, index: Index, shard: str) -> Iterator[Version]:
    own, manifests = read_index(run), read_shard_manifests(run, "translate")
    assert own
    starts, first = index.file_starts(), index.shards[shard].first_row
    for name in (name for name, each in own.shards.items() if any(t.startswith(f"{shard}-") for t in each.parts)):
        manifest = manifests[name]
        lines: Iterable[bytes] = read_lines(manifest.file(run, "translated.zst")) if manifest.translated else ()
        for line, signals in zip(lines, read_lines(manifest.file(run, "signals.zst")), strict=True):
            # Most lines belong to other shards, and the origin stands behind the text.
            position = _position(starts, orjson.loads(b"{" + line[line.rindex(b'"origin":{') :])["origin"])
            if position >= first + index.shards[shard].rows:
                return
            if position >= first:
                yield Version(position, from_json(line), orjson.loads(signals)[1], 0)


def _signals(run: RunFolder, manifest: ShardManifest) -> Iterator[list[int]]:
    return (orjson.loads(line)[1] for line in read_lines(manifest.file(run, "signals.zst")))


def _position(starts: dict[str, int], origin: dict[str, Any]) -> int:
    return starts[origin["file"]] + origin["row"]
