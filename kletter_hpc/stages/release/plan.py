"""Deciding which documents are in which split, in a few passes over the tallies, one shard in memory at a time."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.config.release import VALIDATION, SelectConfig, SplitConfig
from kletter_hpc.stages.prepare.shards import read_shard_manifests, read_statistics
from kletter_hpc.stages.release.records import ClusterShare, Plan, Split, plan_task, split_configs, tally_tasks
from kletter_hpc.stages.release.tally import TALLY, Tally, clusters_of, read_tally
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit
from kletter_hpc.store.stage import planned

log = logging.getLogger(__name__)

_BIN_SHIFT = 54
_BINS = 1 << (64 - _BIN_SHIFT)
_SPARE_DOCUMENTS = 2000

Tallies = Callable[[], Iterator[Tally]]
Mask = NDArray[np.bool_]


def plan_splits(attempt: Attempt) -> None:
    run = attempt.run
    assert run.config.select
    planned({plan_task(run): None}, attempt)
    tasks, source_tokens = tally_tasks(run).values(), Counter[str]()
    for manifest in read_shard_manifests(run).values():
        source_tokens.update(read_statistics(run, manifest).source_tokens)

    def tallies() -> Iterator[Tally]:
        for task in tasks:
            attempt.check_stop()
            yield read_tally(run, task)

    plan = make_plan(
        tallies, {c: source_tokens[c] for c in clusters_of(run)}, run.config.select, split_configs(run.config)
    )
    for name, split in plan.splits.items():
        log.info("split %s: %s", name, split.shortfall or f"{split.documents:,} documents, {split.tokens:,} tokens")
    commit(attempt, plan.model_copy(update={"attempt": attempt.id}))


def make_plan(
    tallies: Tallies, source_tokens: dict[str, int], select: SelectConfig, splits: dict[str, SplitConfig]
) -> Plan:
    wanted, total = select.validation_documents, sum(map(len, tallies()))
    if wanted is None:
        wanted = min(10_000, math.ceil(total / 50), total // 2)
    elif wanted and wanted >= total:
        raise PermanentError(f"select.validation_documents is {wanted:,}, but only {total:,} documents are translated")
    lowest = np.zeros(0, np.uint64)
    for tally in tallies():
        lowest = np.union1d(lowest, tally["text"])[:wanted]
    below = int(lowest[-1]) + 1 if len(lowest) else 0
    keys: dict[int, int] = {}
    sources: set[int] = set()
    for held_out in (tally[tally["text"] < below] for tally in tallies()):
        sources.update(held_out["source"].tolist())
        for text, key in held_out[["text", "key"]].tolist():
            keys[text] = min(key, keys.get(text, key))
    plan = Plan(
        attempt="",
        source_tokens=source_tokens,
        validation_below=below,
        validation_keys=sorted(keys.values()),
        validation_sources=sorted(sources),
        splits={},
    )
    for name, config in (splits | ({VALIDATION: SplitConfig()} if below else {})).items():
        score = _score_at_share(tallies, plan, config.keep_share) if config.keep_share else config.min_score
        split = Split(
            min_score=score, budget=None if name == VALIDATION else config.tokens or select.tokens, clusters={}, files=0
        )
        _fill(split, lambda: (tally[_passes(tally, plan, name, score)] for tally in tallies()), source_tokens)  # noqa: B023
        split.files = math.ceil(split.tokens / select.file_tokens)
        plan.splits[name] = split
    return plan


def members(tally: Tally, plan: Plan, name: str) -> Mask:
    split = plan.splits[name]
    limits = np.array([2**64 - 1 if each.below is None else each.below for each in split.clusters.values()], np.uint64)
    sampled = (tally["key"] < limits[tally["cluster"]]) | np.isin(tally["key"], np.array(split.also, np.uint64))
    return sampled & _passes(tally, plan, name, split.min_score)


def _passes(tally: Tally, plan: Plan, name: str, min_score: float | None) -> Mask:
    held_out = tally["text"] < plan.validation_below
    if name == VALIDATION:
        return np.isin(tally["key"], np.array(plan.validation_keys, np.uint64))
    free = ~held_out & ~np.isin(tally["source"], np.array(plan.validation_sources, np.uint64))
    return free if min_score is None else free & (tally["score"] >= min_score)


def _score_at_share(tallies: Tallies, plan: Plan, share: float) -> float | None:
    """Scores have six decimals, which bounds the table."""
    scores, tokens = np.zeros(0), np.zeros(0)
    for tally in (tally[_passes(tally, plan, "", None)] for tally in tallies()):
        scores, places = np.unique(np.concatenate([scores, tally["score"]]), return_inverse=True)
        tokens = np.bincount(places, np.concatenate([tokens, tally["tokens"]])).astype(np.float64)
    return float(scores[::-1][np.searchsorted(np.cumsum(tokens[::-1]), share * tokens.sum())]) if len(scores) else None


def _fill(split: Split, passing: Tallies, source_tokens: dict[str, int]) -> None:
    """Each cluster gives its documents in the order of their keys until its share of the budget is met."""
    names = list(source_tokens)
    tokens, documents = (np.zeros((len(names), _BINS), np.int64) for _ in range(2))
    for tally in passing():
        np.add.at(tokens, (tally["cluster"], _bins(tally)), tally["tokens"])
        np.add.at(documents, (tally["cluster"], _bins(tally)), 1)
    split.clusters = {
        name: ClusterShare(documents=documents[i].sum(), tokens=tokens[i].sum()) for i, name in enumerate(names)
    }
    if not split.budget:
        return
    quotas = np.array(list(source_tokens.values())) * (split.budget / max(sum(source_tokens.values()), 1))
    # Whole bins are in up to the one that holds the boundary. Only the documents near that are looked at singly.
    first = (tokens.cumsum(1) <= quotas[:, None]).sum(1)
    beyond = (documents * (np.arange(_BINS) > first[:, None])).cumsum(1)
    last = (beyond < _SPARE_DOCUMENTS).sum(1)
    near = [t[(first[t["cluster"]] <= _bins(t)) & (_bins(t) <= last[t["cluster"]])] for t in passing()]
    candidates = np.sort(np.concatenate([np.zeros(0, TALLY), *near]), order=["cluster", "key"])
    starts = np.searchsorted(candidates["cluster"], np.arange(len(names) + 1))
    unused = 0.0
    for i in np.argsort(quotas, kind="stable"):  # what a small cluster cannot fill goes to a larger one
        share = split.clusters[names[i]]
        if first[i] == _BINS:
            share.short_by = round(quotas[i] - share.tokens)
            continue
        share.documents, share.tokens = int(documents[i, : first[i]].sum()), int(tokens[i, : first[i]].sum())
        room = quotas[i] + unused - share.tokens
        own = candidates[starts[i] : starts[i + 1]]
        for key, size in zip(own["key"].tolist(), own["tokens"].tolist(), strict=True):
            if size > room + 1e-6:
                share.below = key if share.below is None else share.below
                continue
            room, share.documents, share.tokens = room - size, share.documents + 1, share.tokens + size
            split.also += [key] * (share.below is not None)
        if share.below is None:
            share.below = int(own["key"][-1]) + 1
        unused = room


def _bins(tally: Tally) -> NDArray[np.intp]:
    return (tally["key"] >> np.uint64(_BIN_SHIFT)).astype(np.intp)
