"""Deciding which documents are in which split, in a few passes over the tallies, one shard in memory at a time."""

import logging
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.config.release import VALIDATION, SelectConfig, SplitConfig
from kletter_hpc.stages.quality.stages import TEACHER_COLUMNS
from kletter_hpc.stages.release.held_out import Tallies, choose_validation, hashes, read_held_out, remember_held_out
from kletter_hpc.stages.release.records import ClusterShare, Plan, Split, split_configs
from kletter_hpc.stages.release.stages import PLAN, TALLY
from kletter_hpc.stages.release.tally import LEFT_OUT, Tally, clusters_of, read_tally
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit

log = logging.getLogger(__name__)

# Keys are counted in a table of clusters by bins. Many clusters get fewer bins, and fewer spare documents each.
_MOST_BIN_BITS, _TABLE_BITS = 10, 22
_MOST_SPARE_DOCUMENTS, _ALL_SPARE_DOCUMENTS = 2000, 1_000_000
_CANDIDATE = np.dtype([("cluster", "i4"), ("tokens", "i4"), ("key", "u8")])

Mask = NDArray[np.bool_]


def plan_split(run: RunFolder, attempt: Attempt) -> None:
    """Choose the validation set and the documents of one split, and commit them as a plan."""
    assert run.config.select
    name, source_tokens, manifests = PLAN.label(run, attempt.task), Counter[str](), TALLY.all_results(run)
    for shard in manifests:
        source_tokens.update(shard_stage(run).result(run, shard).read_statistics(run).source_tokens)

    def tallies() -> Iterator[Tally]:
        for manifest in manifests.values():
            attempt.check_stop()
            tally = read_tally(run, manifest)
            yield tally[tally["cluster"] != LEFT_OUT]

    keys, held_out = choose_validation(tallies, run.config.select.validation_documents, read_held_out(run))
    remember_held_out(run, held_out)
    plan = Plan(
        attempt=attempt.id,
        source_tokens={cluster: source_tokens[cluster] for cluster in clusters_of(run)},
        validation_keys=keys,
        validation_sources=sorted(held_out.sources),
        splits={},
        further_columns=[
            "recipe",
            *(["copies"] if run.corpus.config.input.deduplicate else []),
            *(TEACHER_COLUMNS if run.config.teacher_scores_all else []),
        ],
    )
    split = add_split(plan, tallies, run.config.select, name, split_configs(run.config).get(name, SplitConfig()))
    log.info("split %s: %s", name, split.shortfall or f"{split.documents:,} documents, {split.tokens:,} tokens")
    commit(attempt, plan)


def add_split(plan: Plan, tallies: Tallies, select: SelectConfig, name: str, config: SplitConfig) -> Split:
    """Choose a split's documents by its score threshold and token budget, add it to the plan, and return it."""
    score = _score_at_share(tallies, plan, config.keep_share) if config.keep_share else config.min_score
    budget = None if name == VALIDATION else config.tokens or select.tokens
    plan.splits[name] = split = Split(
        min_score=score, min_worst_window=config.min_worst_window, budget=budget, clusters={}, files=0
    )
    _fill(split, lambda: (tally[_passes(tally, plan, name)] for tally in tallies()), plan.source_tokens)
    split.files = math.ceil(split.tokens / select.file_tokens)
    return split


def members(tally: Tally, plan: Plan, name: str) -> Mask:
    """Return a mask of the tally's documents that are in the named split."""
    split = plan.splits[name]
    limits = np.array([2**64 - 1 if each.below is None else each.below for each in split.clusters.values()], np.uint64)
    sampled = (tally["key"] < limits[tally["cluster"]]) | np.isin(tally["key"], hashes(split.also))
    return sampled & (tally["cluster"] != LEFT_OUT) & _passes(tally, plan, name)


def _passes(tally: Tally, plan: Plan, name: str) -> Mask:
    if name == VALIDATION:
        return np.isin(tally["key"], hashes(plan.validation_keys))
    passes, split = _is_for_training(tally, plan), plan.splits[name]
    if split.min_score is not None:
        passes &= tally["score"] >= split.min_score
    if split.min_worst_window is not None:
        passes &= tally["worst"] >= split.min_worst_window
    return passes


def _is_for_training(tally: Tally, plan: Plan) -> Mask:
    return ~np.isin(tally["source"], hashes(plan.validation_sources))


def _score_at_share(tallies: Tallies, plan: Plan, share: float) -> float | None:
    """Return the score threshold that keeps this share of the tokens.

    Scores have six decimals, which bounds the size of the table of distinct scores.
    """
    scores, tokens = np.zeros(0), np.zeros(0)
    for tally in (tally[_is_for_training(tally, plan)] for tally in tallies()):
        scores, places = np.unique(np.concatenate([scores, tally["score"]]), return_inverse=True)
        tokens = np.bincount(places, np.concatenate([tokens, tally["tokens"]])).astype(np.float64)
    return float(scores[::-1][np.searchsorted(np.cumsum(tokens[::-1]), share * tokens.sum())]) if len(scores) else None


def _fill(split: Split, passing: Tallies, source_tokens: dict[str, int]) -> None:
    """Fill the split by taking each cluster's documents in key order until its share of the budget is met."""
    names = list(source_tokens)
    bits = max(1, min(_MOST_BIN_BITS, _TABLE_BITS - len(names).bit_length()))
    spare = min(_MOST_SPARE_DOCUMENTS, _ALL_SPARE_DOCUMENTS // max(len(names), 1) + 1)

    def bins(tally: Tally) -> NDArray[np.intp]:
        return (tally["key"] >> np.uint64(64 - bits)).astype(np.intp)

    tokens, documents = (np.zeros((len(names), 1 << bits), np.int64) for _ in range(2))
    for tally in passing():
        np.add.at(tokens, (tally["cluster"], bins(tally)), tally["tokens"])
        np.add.at(documents, (tally["cluster"], bins(tally)), 1)
    split.clusters = {
        name: ClusterShare(documents=documents[i].sum(), tokens=tokens[i].sum()) for i, name in enumerate(names)
    }
    if not split.budget:
        return
    quotas = np.array(list(source_tokens.values())) * (split.budget / max(sum(source_tokens.values()), 1))
    # Whole bins are in up to the one that holds the boundary. Only the documents near that are looked at singly.
    first = (tokens.cumsum(1) <= quotas[:, None]).sum(1)
    beyond = (documents * (np.arange(1 << bits) > first[:, None])).cumsum(1)
    last = (beyond < spare).sum(1)
    near = (t[(first[t["cluster"]] <= bins(t)) & (bins(t) <= last[t["cluster"]])] for t in passing())
    slim = [tally[["cluster", "tokens", "key"]].astype(_CANDIDATE) for tally in near]
    candidates = np.sort(np.concatenate([np.zeros(0, _CANDIDATE), *slim]), order=["cluster", "key"])
    starts = np.searchsorted(candidates["cluster"], np.arange(len(names) + 1))
    unused = 0.0
    for i in np.argsort(quotas, kind="stable"):  # The room that a small cluster leaves goes to a larger one.
        share = split.clusters[names[i]]
        if first[i] == 1 << bits:
            share.short_by = round(quotas[i] - share.tokens)
            continue
        share.documents, share.tokens = int(documents[i, : first[i]].sum()), int(tokens[i, : first[i]].sum())
        room = quotas[i] + unused - share.tokens
        cluster_candidates = candidates[starts[i] : starts[i + 1]]
        for key, size in zip(cluster_candidates["key"].tolist(), cluster_candidates["tokens"].tolist(), strict=True):
            if size > room + 1e-6:
                share.below = key if share.below is None else share.below
                continue
            room, share.documents, share.tokens = room - size, share.documents + 1, share.tokens + size
            if share.below is not None:
                split.also.append(key)
        if share.below is None:
            share.below = int(cluster_candidates["key"][-1]) + 1
        unused = room
