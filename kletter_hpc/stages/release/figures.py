"""Every figure of a run's report, from its manifests and samples."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from kletter_hpc.stages.documents import as_text
from kletter_hpc.stages.prepare.shards import read_index, read_shard_manifests, read_statistics
from kletter_hpc.stages.quality.records import Sampled, ScoreStatistics, read_proxy_description, score_tasks
from kletter_hpc.stages.release.records import read_plan
from kletter_hpc.stages.release.topics import read_topics
from kletter_hpc.stages.translate import histogram
from kletter_hpc.store.attempts import read_heartbeats
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.record import FORMAT
from kletter_hpc.store.usage import add_up, read_snapshot

Figures = dict[str, Any]

PAPER_TOKENS_PER_GPU_SECOND = 830
_QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
_SHORT_RATIO = 0.7


def collect_figures(run: RunFolder, pilot: list[Sampled]) -> Figures:
    index, manifests = read_index(run.corpus), read_shard_manifests(run)
    shards = index.shards if index else {}
    figures: Figures = {
        "format": FORMAT,
        "shards": {"total": len(shards), "finished": len(manifests)},
        "documents": {
            "total": sum(shard.rows for shard in shards.values()),
            "translated": sum(manifest.translated for manifest in manifests.values()),
            "rejected": sum(sum(manifest.rejected.values()) for manifest in manifests.values()),
        },
        "tokens": sum(manifest.tokens for manifest in manifests.values()),
        "models": _models(run),
        "splitters": sorted({name for manifest in manifests.values() for name in manifest.splitters}),
        "wasted_tokens": sum(manifest.wasted_tokens for manifest in manifests.values()),
    }
    proxy, plan = read_proxy_description(run), read_plan(run)
    figures |= _translation(run) | _cost(run)
    figures["teacher"] = _teacher(run, pilot) if pilot else None
    figures["proxy"] = proxy.validation.model_dump() | {"kind": proxy.kind} if proxy else None
    figures["scores"] = _scores(run) if proxy else None
    figures["splits"] = {
        name: split.model_dump(include={"min_score", "budget"})
        | {"documents": split.documents, "tokens": split.tokens, "shortfall": split.shortfall}
        | {"clusters": {cluster: share.tokens for cluster, share in split.clusters.items()}}
        for name, split in (plan.splits.items() if plan else ())
    }
    return figures


def _models(run: RunFolder) -> Counter[str]:
    """Documents by the model that made them."""
    counts = (each.models or {run.config.engine.model: each.translated} for each in read_shard_manifests(run).values())
    return sum(map(Counter, counts), Counter[str]())


def _translation(run: RunFolder) -> Figures:
    clusters: dict[str, Counter[str]] = defaultdict(Counter)
    events: dict[str, dict[str, Counter[str]]] = {
        kind: defaultdict(Counter) for kind in ("rejected", "retries", "warnings")
    }
    lengths: dict[str, Counter[int]] = defaultdict(Counter)
    source_lengths, ratios = Counter[int](), Counter[int]()
    for shard in (read_statistics(run, manifest) for manifest in read_shard_manifests(run).values()):
        for stratum in shard.strata:
            clusters[stratum.cluster].update(documents=stratum.documents, tokens=stratum.tokens)
        for cluster, tokens in shard.source_tokens.items():
            clusters[cluster]["source_tokens"] += tokens
        for kind, names in shard.events.items():
            for name, counts in names.items():
                events[kind][name].update(counts)
                for cluster, count in counts.items():
                    clusters[cluster][kind] += count
        for bucket, own in shard.lengths.items():
            lengths[bucket].update(own)
        source_lengths.update(shard.source_lengths)
        ratios.update(shard.ratios)
    labelled, own_names = read_topics(run), run.config.report.cluster_names

    def describe(cluster: str) -> Figures:
        id = "none" if cluster == "null" else as_text(json.loads(cluster))
        counts = {key: clusters[cluster][key] for key in ("documents", "tokens", "source_tokens", *events)}
        return {
            "id": id,
            "name": own_names.get(id, labelled.get(cluster)),
            "model_labelled": id not in own_names and cluster in labelled,
        } | counts

    usual = histogram.ratio_at(quantiles(ratios)[2] + 0.5) if ratios else 1
    return {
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
    """5%, 25%, 50%, 75% and 95% of values with weights."""
    values = sorted(weights)
    cumulative = np.cumsum([weights[value] for value in values])
    return [values[place] for place in np.searchsorted(cumulative, np.array(_QUANTILES) * cumulative[-1])]


def _teacher(run: RunFolder, pilot: list[Sampled]) -> Figures:
    """Each document counts for as many of the corpus as it stands for."""
    assert run.config.quality
    scores, weights = np.array([each.score for each in pilot], float), np.array([1 / each.rate for each in pilot])
    mean = np.average(scores, weights=weights)
    by: dict[str, dict[str, dict[float, float]]] = {
        key: defaultdict(lambda: defaultdict(float)) for key in ("cluster", "bucket")
    }
    for each, score, weight in zip(pilot, scores.tolist(), weights.tolist(), strict=True):
        by["cluster"][each.cluster][score] += weight
        by["bucket"][each.bucket][score] += weight
    return {
        "name": run.config.quality.model_name,
        "kind": run.config.quality.teacher,
        "documents": len(pilot),
        "mean": float(mean),
        "margin": float(1.96 * np.linalg.norm(weights * (scores - mean)) / weights.sum()),
        "by": {key: {name: quantiles(own) for name, own in groups.items()} for key, groups in by.items()},
    }


def _scores(run: RunFolder) -> Figures | None:
    by: dict[str, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    tokens: Counter[int] = Counter()
    for task in run.committed("score") & set(score_tasks(run).values()):
        shard = ScoreStatistics.read(Manifest.read(run.manifest("score", task)).file(run, "statistics.json"))
        tokens.update(shard.tokens)
        for key, groups in shard.documents.items():
            for name, own in groups.items():
                by[key][name].update(own)
    if not tokens:
        return None
    edges = sorted(tokens, reverse=True)
    kept = np.cumsum([tokens[edge] for edge in edges]).tolist()
    return {
        "by": {
            k: {n: [(q + 0.5) / histogram.SCORE_BINS for q in quantiles(own)] for n, own in groups.items()}
            for k, groups in by.items()
        },
        "tokens_kept": [(edge / histogram.SCORE_BINS, count) for edge, count in zip(edges, kept, strict=True)],
    }


def _cost(run: RunFolder) -> Figures:
    attempts = read_snapshot(run)
    usage, parts = add_up(attempts), defaultdict[str, Counter[str]](Counter)
    for attempt in attempts:
        if attempt.gpus:
            parts[attempt.stage][attempt.outcome] += attempt.gpu_hours  # type: ignore[assignment]
    translate = usage.by["stage"].get("translate")
    if translate and run.settings.kind == "redo":  # of two versions, only the one that was kept is useful
        translate.useful_tokens = sum(manifest.tokens for manifest in read_shard_manifests(run).values())
    return {
        "usage": usage.model_dump(),
        "gpu_hours": parts,
        "tokens_per_gpu_second": translate.useful_tokens / translate.gpu_hours / 3600
        if translate and translate.gpu_hours
        else None,
        "throughput": _throughput(beat.timeline for beat in read_heartbeats(run, "translate")),
    }


def _throughput(timelines: Iterable[list[tuple[float, int]]]) -> list[tuple[float, float]]:
    """Seconds since the first engine was up, and the useful tokens per second of all tasks together."""
    lines = [np.array(timeline).T for timeline in timelines if len(timeline) > 1]
    if not lines:
        return []
    begin, end = min(line[0, 0] for line in lines), max(line[0, -1] for line in lines)
    times = np.linspace(begin, max(end, begin + 0.01), 101)
    rates = np.diff(sum(np.interp(times, *line) for line in lines)) / np.diff(times)
    return list(zip((times[:-1] - begin).tolist(), np.maximum(rates, 0).tolist(), strict=True))
