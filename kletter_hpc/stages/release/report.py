"""Writing the report and the dataset card."""

import logging
from collections.abc import Iterator
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import orjson
import yaml

from kletter_hpc.config.release import SOURCE_SUFFIX, VALIDATION
from kletter_hpc.stages.documents import find_documents
from kletter_hpc.stages.prepare.records import STEPS
from kletter_hpc.stages.quality.stages import read_pilot
from kletter_hpc.stages.release.ablation import ablation_section
from kletter_hpc.stages.release.card import write_card
from kletter_hpc.stages.release.charts import MOST_CLUSTERS, draw_charts
from kletter_hpc.stages.release.figures import PAPER_TOKENS_PER_GPU_SECOND, Figures, collect_figures
from kletter_hpc.stages.release.render import render
from kletter_hpc.stages.release.results import read_results
from kletter_hpc.stages.release.stages import splits_written
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import CANDIDATES, Sampled, decode
from kletter_hpc.stages.translate.stages import read_shards
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit
from kletter_hpc.teachers.base import SELF_JUDGING

log = logging.getLogger(__name__)

_EXAMPLES = 4
_EXCERPT = 700
_LISTED_CLUSTERS = 50
_TELLING_WARNINGS = {
    "untranslated": "have passages that stand in the source language, because no try passed",
    "unchanged": "are the same as their source",
}


def report_task(run: RunFolder, attempt: Attempt) -> None:
    """Do the report stage's only task: write the report and commit."""
    write_report(run)
    commit(attempt, Manifest(attempt=attempt.id))


def write_report(run: RunFolder) -> Path:
    """Write the report of whatever is finished, and the card if the splits are, and return the report's path."""
    config, (source, target) = run.config, run.settings.languages
    pilot = [_shortened(each) for each in read_pilot(run)]
    figures = collect_figures(run, pilot)
    figures["findings"] = list(_findings(figures))
    values = {
        "f": figures,
        "config": config,
        "settings": run.settings,
        "corpus": run.corpus.settings,
        "choice": run.corpus.config.input.model_dump(include={*STEPS, "rank_by", "seed"}, exclude_defaults=True),
        "title": config.report.title or run.path.name,
        "source": source,
        "target": target,
        "version": version("kletter-hpc"),
        "self_judging": SELF_JUDGING,
        "listed_clusters": _LISTED_CLUSTERS,
    }
    shown: dict[str, Any] = {
        "charts": draw_charts(figures),
        "examples": _examples(run, figures, pilot),
        "most_clusters": MOST_CLUSTERS,
    }
    shown["ablation"] = (results := read_results(config)) and ablation_section(results)
    page = render("index.html", values | shown | {"paper_rate": PAPER_TOKENS_PER_GPU_SECOND})
    files.replace(
        run.path / "report" / "figures.json",
        orjson.dumps(figures, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY),
    )
    files.replace(path := run.path / "report" / "index.html", page.encode())
    if splits_written(run):
        header = yaml.safe_dump(_card_header(run, values), sort_keys=False, allow_unicode=True)
        write_card(run, render("card.md", values | {"header": header}))
    return path


def _shortened(document: Sampled) -> Sampled:
    document.source, document.text = _excerpt(document.source), _excerpt(document.text)
    document.chunks, document.signals = [], []
    return document


def _excerpt(text: str) -> str:
    return text if len(text) <= _EXCERPT else text[:_EXCERPT] + " …"


def _examples(run: RunFolder, figures: Figures, pilot: list[Sampled]) -> dict[str, list[tuple[str, str, str]]]:
    """Return the report's examples by heading. Each is a caption, a source and a translation."""

    def shown(documents: list[Sampled]) -> list[tuple[str, str, str]]:
        return [
            (f"{d.file}, row {d.row}" + (f": {d.score:.3f}" if d.score is not None else ""), d.source, d.text)
            for d in documents
        ]

    ranked = sorted(pilot, key=lambda each: each.score or 0)
    examples = {"Best of the pilot": shown(ranked[::-1][:_EXAMPLES]), "Worst of the pilot": shown(ranked[:_EXAMPLES])}
    if not pilot:
        lines = (line for manifest in read_shards(run).values() for line in manifest.lines(run, CANDIDATES))
        examples["Translations"] = shown(list(map(_shortened, decode(Sampled, islice(lines, _EXAMPLES)))))
    examples["Rejected"] = []
    for reason in list(figures["events"]["rejected"])[:6]:
        for each in find_documents(run, None, reason, 2, 0):
            origin, source = each.record["origin"], (each.source or "")[slice(*each.record["failed_span"] or [None])]
            caption = f"{origin['file']}, row {origin['row']}: {reason}"
            examples["Rejected"].append((caption, _excerpt(source), _excerpt(each.text or each.record["detail"])))
    return {heading: entries for heading, entries in examples.items() if entries}


def _findings(figures: Figures) -> Iterator[str]:
    """Yield a sentence for each result that the user should look into."""
    shards, documents, total = figures["shards"], figures["documents"], figures["usage"]["total"]
    if not shards["total"] or shards["finished"] < shards["total"]:
        yield f"Only {shards['finished']:,} of {shards['total']:,} shards are translated. All figures are of those."
    if cause := figures["too_few_to_score"]:
        yield f"This trial is too small to score: {cause}. So it has no scores and no splits."
    rows = documents["rejected"] / max(documents["rejected"] + documents["translated"], 1)
    if max(rows, tokens := figures["rejected_source_tokens"] / max(figures["source_tokens"], 1)) > 0.01:
        reason = next(iter(figures["events"]["rejected"]))
        yield f"{rows:.1%} of the rows were rejected, most as {reason}. They hold {tokens:.1%} of the source tokens."
    if (duplicates := figures["duplicates"]) and duplicates["share_of_tokens"] > 0.01:
        yield (
            f"An estimated {duplicates['share_of_tokens']:.0%} of the source tokens are in exact duplicates, which "
            "input.deduplicate would leave out."
        )
    yield from figures["outliers"][:_EXAMPLES]
    if len(figures["outliers"]) > _EXAMPLES:
        more = len(figures["outliers"]) - _EXAMPLES
        yield f"{more:,} more shards or nodes have unusually many rejects. They are listed in figures.json."
    for warning, meaning in _TELLING_WARNINGS.items():
        count = sum(figures["events"]["warnings"].get(warning, {}).values())
        if count > 0.02 * documents["translated"]:
            yield f"{count:,} of the {documents['translated']:,} accepted documents {meaning}."
    if figures["short_documents"] > 0.001 * documents["translated"]:
        yield f"{figures['short_documents']:,} translations are unusually short for their source."
    if figures["wasted_tokens"] > 0.03 * max(figures["tokens"], 1):
        yield f"Retries cost {figures['wasted_tokens']:,} tokens, most for {next(iter(figures['events']['retries']))}."
    if teacher := figures["teacher"]:
        if teacher["caveat"]:
            yield teacher["caveat"]
        if teacher["judges_itself"]:
            yield SELF_JUDGING
        if teacher["unrated"]:
            yield f"{teacher['unrated']:,} documents got no usable rating, and are left out of the pilot."
        medians = {cluster: spread[2] for cluster, spread in teacher["by"]["cluster"].items()}
        if low := [
            figures["clusters"][cluster]["id"] for cluster, median in medians.items() if median < teacher["mean"] - 0.1
        ]:
            yield f"These clusters score well below the corpus: {', '.join(low[:20])}."
    if figures["scorer"] == "proxy" and figures["proxy"] and figures["proxy"]["overall"]["pearson"]["value"] < 0.5:
        yield "The proxy follows its teacher only loosely, so its thresholds sort documents roughly."
    yield from (
        f"The split {name} is short: {split['shortfall']}."
        for name, split in figures["splits"].items()
        if split["shortfall"]
    )
    for phase, words in (("lost", "were lost to interruptions"), ("startup", "went into starting engines")):
        if total[f"{phase}_gpu_hours"] > 0.1 * total["gpu_hours"]:
            yield f"{total[f'{phase}_gpu_hours'] / total['gpu_hours']:.0%} of the GPU-hours {words}."
    if slow := figures["usage"]["slow_nodes"]:
        yield f"These nodes were unusually slow: {', '.join(slow)}."


def _card_header(run: RunFolder, values: dict[str, Any]) -> dict[str, Any]:
    select, splits = run.config.select, {name for name, split in values["f"]["splits"].items() if split["documents"]}
    assert select
    kind, suffix = ("parquet", "parquet") if "parquet" in select.formats else ("jsonl", "jsonl.zst")
    configs = [
        {
            "config_name": name + side,
            "data_files": [
                {"split": part, "path": f"{kind}/{folder}{side}/*.{suffix}"}
                for part, folder in (("train", name), ("validation", VALIDATION))
                if folder in splits
            ],
        }
        for name in values["f"]["splits"]
        for side in (["", SOURCE_SUFFIX] if select.source else [""])
        if name in splits - {VALIDATION} and kind in select.formats
    ]
    languages = [values["target"].code, values["source"].code] if select.source else [values["target"].code]
    return {
        "pretty_name": values["title"],
        "language": languages,
        "license": "other",
        "tags": ["machine-translated"],
        "configs": configs,
    }
