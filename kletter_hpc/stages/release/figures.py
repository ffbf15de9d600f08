"""Every figure of a run's report, from its manifests and samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from kletter_hpc.stages.prepare.duplicates import duplicate_share
from kletter_hpc.stages.prepare.shards import Index, find_index
from kletter_hpc.stages.quality.stages import PILOT, read_proxy_description, read_score_statistics, too_few_to_score
from kletter_hpc.stages.release.render import public_name
from kletter_hpc.stages.release.stages import read_plan, read_topics
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import histogram
from kletter_hpc.stages.translate.identity import all_recipes
from kletter_hpc.stages.translate.limits import find_outliers
from kletter_hpc.stages.translate.progress import count_recipes
from kletter_hpc.stages.translate.records import Sampled, as_text
from kletter_hpc.stages.translate.stages import TRANSLATE, read_shards
from kletter_hpc.store.attempts import Heartbeat, read_heartbeats
from kletter_hpc.store.migrations import FORMAT
from kletter_hpc.store.usage import add_up, read_snapshot
from kletter_hpc.teachers.base import judges_own_work, teacher_module

Figures = dict[str, Any]

PAPER_TOKENS_PER_GPU_SECOND = 830
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_SHORT_RATIO = 0.7
OTHER_CLUSTERS = "(all smaller clusters)"


def collect_figures(run: RunFolder, pilot: list[Sampled]) -> Figures:
    index, manifests = find_index(run.corpus), read_shards(run)
    shards, beats = index.shards if index else {}, read_heartbeats(run, TRANSLATE.name)
    main_clusters = index.main_clusters() if index else set()
    figures: Figures = {
        "format": FORMAT,
        "shards": {"total": len(shards), "finished": len(manifests)},
        "documents": {
            "total": index.rows if index else 0,
            "skipped": sum(index.skipped.values()) if index else 0,
            "translated": sum(manifest.translated for manifest in manifests.values()),
            "rejected": sum(sum(manifest.rejected.values()) for manifest in manifests.values()),
        },
        "tokens": sum(manifest.tokens for manifest in manifests.values()),
        "rejected_source_tokens": sum(manifest.rejected_source_tokens for manifest in manifests.values()),
        "source_tokens": sum(shards[shard].tokens for shard in manifests),
        "skips": index.skipped if index else {},
        "outliers": [str(outlier) for outlier in find_outliers(TRANSLATE.results(run), beats)],
        "too_few_to_score": too_few_to_score(run),
        "models": _models(run),
        "splitters": sorted({name for manifest in manifests.values() for name in manifest.splitters}),
        "wasted_tokens": sum(manifest.wasted_tokens for manifest in manifests.values()),
    }
    proxy, plan = read_proxy_description(run), read_plan(run)
    figures |= _translation(run, main_clusters) | _cost(run, beats)
    figures["teacher"] = _teacher(run, pilot, main_clusters) if pilot else None
    figures["proxy"] = proxy.validation.model_dump() | {"kind": proxy.kind} if proxy else None
    figures["scores"] = _scores(run) if proxy else None
    figures["recipes"] = _recipes(run, pilot, figures["scores"])
    figures["duplicates"] = _duplicates(run.corpus, index, figures) if index else None
    figures["splits"] = {
        name: split.model_dump(include={"min_score", "min_worst_window", "budget"})
        | {"documents": split.documents, "tokens": split.tokens, "shortfall": split.shortfall}
        | {"clusters": {cluster: share.tokens for cluster, share in split.clusters.items() if cluster in main_clusters}}
        for name, split in (plan.splits.items() if plan else ())
    }
    figures["scorer"] = run.config.quality and run.config.quality.scorer
    figures["proxy_instead"] = []
    if proxy and run.config.teacher_scores_all:
        thresholds = {split["min_score"] for split in figures["splits"].values()} - {None}
        usual = {each.threshold for each in proxy.validation.thresholds}
        figures["proxy_instead"] = _proxy_instead(run, sorted(thresholds or usual))
    return figures


def _models(run: RunFolder) -> Counter[str]:
    """Count the translated documents by the model that made them."""
    counts = Counter[str]()
    for manifest in read_shards(run).values():
        for model, documents in manifest.models.items():
            counts[public_name(model)] += documents
    return +counts


def _recipes(run: RunFolder, pilot: list[Sampled], scores: Figures | None) -> Figures:
    """Describe each recipe, with its documents, the teacher's mean over them and the quantiles of their scores."""
    recipes, counted = all_recipes(run), count_recipes(run)
    figures = {}
    for name, counts in counted.items():
        sampled = [each for each in pilot if each.recipe == name or len(counted) == 1]
        described = recipes[name].model_dump() if name in recipes else {}
        figures[name] = described | counts.model_dump() | {
            "model": public_name(described.get("model", name)),
            "teacher": _weighted_mean(sampled) if sampled else None,
            "scores": scores and scores["by"].get("recipe", {}).get(name),
        }  # fmt: skip
    return figures


def _duplicates(corpus: RunFolder, index: Index, figures: Figures) -> Figures | None:
    """Estimate the duplicates' share and their cost in a run that does not deduplicate."""
    if corpus.config.input.deduplicate or not index.sampled_texts:
        return None
    share = duplicate_share(index.sampled_texts, sum(stratum.documents for stratum in index.strata), index.tokens)
    spent = figures["usage"]["by"]["stage"].get(TRANSLATE.name, {}).get("gpu_hours", 0)
    return {
        "share_of_rows": share.rows,
        "share_of_tokens": share.tokens,
        "source_tokens": round(share.tokens * index.tokens),
        "gpu_hours": share.tokens * spent * index.tokens / max(figures["source_tokens"], 1),
    }


def _weighted_mean(pilot: list[Sampled]) -> Figures:
    """Return the mean score with its 95% margin, weighting each document by the inverse of its sampling rate."""
    scores, weights = np.array([each.score for each in pilot], float), np.array([1 / each.rate for each in pilot])
    mean = np.average(scores, weights=weights)
    margin = 1.96 * np.linalg.norm(weights * (scores - mean)) / weights.sum()
    return {"documents": len(pilot), "mean": float(mean), "margin": float(margin)}


def _translation(run: RunFolder, main_clusters: set[str]) -> Figures:
    clusters: dict[str, Counter[str]] = defaultdict(Counter)
    events: dict[str, dict[str, Counter[str]]] = {
        kind: defaultdict(Counter) for kind in ("rejected", "retries", "warnings")
    }
    lengths: dict[str, Counter[int]] = defaultdict(Counter)
    source_lengths, ratios, glossary = Counter[int](), Counter[int](), Counter[str]()

    def group(cluster: str) -> str:
        return cluster if cluster in main_clusters or cluster == "null" else OTHER_CLUSTERS

    for shard in (manifest.read_statistics(run) for manifest in read_shards(run).values()):
        for stratum in shard.strata:
            clusters[group(stratum.cluster)].update(documents=stratum.documents, tokens=stratum.tokens)
        for cluster, tokens in shard.source_tokens.items():
            clusters[group(cluster)]["source_tokens"] += tokens
        for kind, names in shard.events.items():
            for name, counts in names.items():
                for cluster, count in counts.items():
                    events[kind][name][group(cluster)] += count
                    clusters[group(cluster)][kind] += count
        for bucket, bucket_lengths in shard.lengths.items():
            lengths[bucket].update(bucket_lengths)
        source_lengths.update(shard.source_lengths)
        ratios.update(shard.ratios)
        glossary.update(terms=shard.terms, followed=shard.followed_terms)
    labelled, user_names = read_topics(run), run.config.report.cluster_names

    def describe(cluster: str) -> Figures:
        id = "none" if cluster == "null" else as_text(cluster)
        counts = {key: clusters[cluster][key] for key in ("documents", "tokens", "source_tokens", *events)}
        return {
            "id": id,
            "name": user_names.get(id, labelled.get(cluster)),
            "model_labelled": id not in user_names and cluster in labelled,
        } | counts

    usual = histogram.ratio_at(quantiles(ratios)[2] + 0.5) if ratios else 1
    return {
        "glossary": dict(glossary) if glossary["terms"] else None,
        "clusters": {cluster: describe(cluster) for cluster in sorted(clusters, key=lambda c: -clusters[c]["tokens"])},
        "events": {
            kind: dict(sorted(names.items(), key=lambda each: -each[1].total())) for kind, names in events.items()
        },
        "source_lengths": source_lengths,
        "lengths": {bucket: lengths[bucket] for bucket in run.config.translate.bucket_names if bucket in lengths},
        "ratios": ratios,
        "usual_ratio": usual,
        "short_ratio": _SHORT_RATIO * usual,
        "short_documents": sum(n for edge, n in ratios.items() if histogram.ratio_at(edge + 1) <= _SHORT_RATIO * usual),
    }


def quantiles(weights: dict[Any, Any]) -> list[float]:
    """Return the 5%, 25%, 50%, 75% and 95% quantiles of values that are mapped to their weights."""
    values = sorted(weights)
    cumulative = np.cumsum([weights[value] for value in values])
    return [values[place] for place in np.searchsorted(cumulative, np.array(_QUANTILES) * cumulative[-1])]


def _teacher(run: RunFolder, pilot: list[Sampled], main_clusters: set[str]) -> Figures:
    """Summarise the teacher's scores, weighting each pilot document by the inverse of its sampling rate."""
    assert run.config.quality
    scores, weights = np.array([each.score for each in pilot], float), np.array([1 / each.rate for each in pilot])
    teacher = teacher_module(run.config.quality)
    by: dict[str, dict[str, dict[float, float]]] = {
        key: defaultdict(lambda: defaultdict(float)) for key in ("cluster", "bucket")
    }
    for each, score, weight in zip(pilot, scores.tolist(), weights.tolist(), strict=True):
        if each.cluster in main_clusters:
            by["cluster"][each.cluster][score] += weight
        by["bucket"][each.bucket][score] += weight
    return {
        "name": public_name(run.config.quality.model_name),
        "score_name": teacher.SCORE_NAME,
        "caveat": teacher.CAVEAT,
        "licence": teacher.LICENCE,
        "kind": run.config.quality.teacher,
        "unrated": sum(manifest.unrated for manifest in PILOT.results(run).values()),
        "judges_itself": judges_own_work(run.config.quality, (recipe.model for recipe in all_recipes(run).values())),
        **_weighted_mean(pilot),
        "by": {key: {name: quantiles(weighted) for name, weighted in groups.items()} for key, groups in by.items()},
    }


def _scores(run: RunFolder) -> Figures | None:
    by: dict[str, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    tokens: Counter[int] = Counter()
    for shard in read_score_statistics(run):
        tokens.update(shard.tokens)
        for key, groups in shard.documents.items():
            for name, counts in groups.items():
                by[key][name].update(counts)
    if not tokens:
        return None
    edges = sorted(tokens, reverse=True)
    kept = np.cumsum([tokens[edge] for edge in edges]).tolist()
    return {
        "by": {
            k: {n: [(q + 0.5) / histogram.SCORE_BINS for q in quantiles(counts)] for n, counts in groups.items()}
            for k, groups in by.items()
        },
        "tokens_kept": [(edge / histogram.SCORE_BINS, count) for edge, count in zip(edges, kept, strict=True)],
    }


def _proxy_instead(run: RunFolder, thresholds: list[float]) -> list[Figures]:
    """Say for each of the teacher's thresholds what the proxy would have chosen, had it kept as many tokens."""
    tokens = Counter[tuple[int, int]]()
    for shard in read_score_statistics(run):
        for teacher_bin, histogram_of_bin in shard.proxy_tokens.items():
            tokens.update({(teacher_bin, proxy_bin): count for proxy_bin, count in histogram_of_bin.items()})
    if not tokens:
        return []
    (teacher_bins, proxy_bins), weights = np.array(list(tokens)).T, np.array(list(tokens.values())) / tokens.total()
    places = np.unique(-proxy_bins, return_inverse=True)[1]
    in_bin = np.bincount(places, weights)
    rows = []
    for threshold in thresholds:
        # A bin that a threshold runs through counts in part.
        by_teacher = np.clip(teacher_bins + 1 - threshold * histogram.SCORE_BINS, 0, 1)
        kept = float(weights @ by_teacher)
        by_proxy = np.clip((kept - in_bin.cumsum() + in_bin) / np.maximum(in_bin, 1e-12), 0, 1)[places]
        both = float(weights @ (by_teacher * by_proxy))
        rows.append({"threshold": threshold, "teacher_keeps": kept, "both_keep": both, "proxy_misses": kept - both})
    return rows


def _cost(run: RunFolder, beats: list[Heartbeat]) -> Figures:
    attempts = [replace(attempt, run=public_name(attempt.run)) for attempt in read_snapshot(run)]
    usage, parts = add_up(attempts), defaultdict[str, Counter[str]](Counter)
    for attempt in attempts:
        if attempt.gpus:
            parts[attempt.stage][attempt.outcome] += attempt.gpu_hours  # type: ignore[assignment]
    translate = usage.by["stage"].get(TRANSLATE.name)
    if translate and run.ancestors:  # Only the version that a redo has kept is useful.
        translate.useful_tokens = sum(manifest.tokens for manifest in read_shards(run).values())
    return {
        "usage": usage.model_dump(),
        "gpu_hours": parts,
        "tokens_per_gpu_second": translate.useful_tokens / translate.gpu_hours / 3600
        if translate and translate.gpu_hours
        else None,
        "throughput": _throughput(beat.timeline for beat in beats),
    }


def _throughput(timelines: Iterable[list[tuple[float, int]]]) -> list[tuple[float, float]]:
    """Return pairs of the seconds since the first engine was up and all tasks' useful tokens per second."""
    lines = [np.array(timeline).T for timeline in timelines if len(timeline) > 1]
    if not lines:
        return []
    begin, end = min(line[0, 0] for line in lines), max(line[0, -1] for line in lines)
    times = np.linspace(begin, max(end, begin + 0.01), 101)
    rates = np.diff(sum(np.interp(times, *line) for line in lines)) / np.diff(times)
    return list(zip((times[:-1] - begin).tolist(), np.maximum(rates, 0).tolist(), strict=True))
