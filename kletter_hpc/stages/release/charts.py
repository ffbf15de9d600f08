"""The report's charts, as SVG. A chart with nothing to show is left out."""

import base64
import io
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from kletter_hpc.stages.release.figures import PAPER_TOKENS_PER_GPU_SECOND, Figures, quantiles
from kletter_hpc.stages.translate import histogram

MOST_CLUSTERS = 20
_BLUE, _ORANGE, _GREY = "#2166ac", "#d95f02", "#777777"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # A $ in a cluster's name must not start a formula.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def draw_charts(figures: Figures) -> dict[str, str]:
    """Return each chart that has something to show as a data URL, by name."""
    clusters, teacher, scores = list(figures["clusters"])[:MOST_CLUSTERS], figures["teacher"], figures["scores"]
    splits = {name: split for name, split in figures["splits"].items() if split["tokens"] and name != "validation"}
    buckets = list(figures["lengths"])
    wanted: dict[str, tuple[object, int, Callable[[Axes], None]]] = {
        "lengths": (buckets, 0, lambda axes: _lengths(axes, figures)),
        "buckets": (buckets, len(buckets), lambda axes: _by_bucket(axes, figures)),
        "ratios": (buckets, 0, lambda axes: _ratios(axes, figures)),
        "clusters": (buckets, len(clusters), lambda axes: _cluster_tokens(axes, figures, clusters)),
        "cluster_scores": (teacher, len(clusters), lambda axes: _scores(axes, figures, "cluster", clusters)),
        "bucket_scores": (teacher, len(buckets), lambda axes: _scores(axes, figures, "bucket", buckets)),
        "agreement": (figures["proxy"], 0, lambda axes: _agreement(axes, figures["proxy"]["points"])),
        "kept": (scores, 0, lambda axes: _kept(axes, scores["tokens_kept"], splits)),
        "mixture": (
            len(clusters) > 1 and splits,
            len(clusters),
            lambda axes: _mixture(axes, figures, clusters, splits),
        ),
        "throughput": (figures["throughput"], 0, lambda axes: _throughput(axes, figures["throughput"])),
        "gpu_hours": (
            figures["gpu_hours"],
            len(figures["gpu_hours"]),
            lambda axes: _gpu_hours(axes, figures["gpu_hours"]),
        ),
        "rate": (figures["tokens_per_gpu_second"], 2, lambda axes: _rate(axes, figures["tokens_per_gpu_second"])),
    }
    return {name: as_svg(draw, rows) for name, (has_data, rows, draw) in wanted.items() if has_data}


def as_svg(draw: Callable[[Axes], None], rows: int = 0) -> str:
    """Draw a chart and return it as an SVG data URL. If `rows` is given, the height is fitted to that many rows."""
    # matplotlib warns of glyphs that its fonts lack, but it is the browser that draws the text.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((5.6, 1.3 + 0.3 * rows if rows else 3.1), layout="constrained")
        draw(figure.subplots())
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _rows(axes: Axes, labels: list[str]) -> None:
    """Label the rows of a chart from top to bottom."""
    axes.set_yticks(range(len(labels)), ["".join(filter(str.isprintable, label))[:30] for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _cluster_rows(axes: Axes, figures: Figures, clusters: list[str]) -> None:
    _rows(
        axes, [f"{cluster['id']} {cluster['name'] or ''}".strip() for cluster in map(figures["clusters"].get, clusters)]
    )


def _legend(axes: Axes) -> None:
    axes.figure.legend(loc="outside upper right", ncols=3)


def _log_tokens(axes: Axes, label: str) -> None:
    axes.set(xscale="log", xlabel=label)
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, high / 4), high)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 300 else (1,)))
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())


def _steps(axes: Axes, counts: dict[int, int], at: Callable[[float], float], **style: Any) -> None:
    """Draw a histogram. `at` turns the number of a bin into its place on the x axis."""
    edges = range(min(counts), max(counts) + 2)
    axes.stairs([counts.get(edge, 0) for edge in edges[:-1]], [at(edge) for edge in edges], **style)
    axes.yaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(6, integer=True))
    axes.set_ylabel("documents")


def _spread(axes: Axes, row: float, spread: list[float], color: str, label: str | None = None) -> None:
    """Draw a horizontal box plot from the 5%, 25%, 50%, 75% and 95% quantiles."""
    axes.plot(spread[::4], [row] * 2, color=color, linewidth=1)
    axes.plot(spread[1::2], [row] * 2, color=color, linewidth=5, solid_capstyle="butt", label=label)
    axes.plot(spread[2], row, "o", color="white", markeredgecolor=color, markersize=5)


def _lengths(axes: Axes, figures: Figures) -> None:
    _steps(axes, figures["source_lengths"], histogram.length_at, color=_GREY, label="source")
    _steps(
        axes, sum(figures["lengths"].values(), Counter[int]()), histogram.length_at, color=_BLUE, label="translation"
    )
    _log_tokens(axes, "tokens")
    _legend(axes)


def _by_bucket(axes: Axes, figures: Figures) -> None:
    for row, counts in enumerate(figures["lengths"].values()):
        spread = quantiles(counts)
        _spread(axes, row, [histogram.length_at(edge + 0.5) for edge in spread], _BLUE)
        low = [histogram.length_at(edge + 0.5) for edge in counts if edge < spread[0]]
        axes.plot(low, [row] * len(low), "|", color=_ORANGE)
    _rows(axes, list(figures["lengths"]))
    _log_tokens(axes, "tokens of the translation")


def _ratios(axes: Axes, figures: Figures) -> None:
    _steps(axes, figures["ratios"], histogram.ratio_at, color=_BLUE, fill=True)
    axes.axvline(figures["short_ratio"], color=_ORANGE, linestyle="--")
    axes.set(
        xlabel="characters of the translation per character of the source", xlim=(0, min(axes.get_xlim()[1] * 1.1, 4))
    )


def _cluster_tokens(axes: Axes, figures: Figures, clusters: list[str]) -> None:
    axes.barh(range(len(clusters)), [figures["clusters"][cluster]["tokens"] for cluster in clusters], color=_BLUE)
    _cluster_rows(axes, figures, clusters)
    axes.xaxis.set(major_formatter=EngFormatter(sep=""), label_text="translated tokens")


def _scores(axes: Axes, figures: Figures, key: str, names: list[str]) -> None:
    for which, label, color, shift in (
        ("teacher", "teacher, pilot", _ORANGE, -0.17),
        ("scores", f"{figures['scorer']}, corpus", _BLUE, 0.17),
    ):
        spreads = figures[which]["by"][key] if figures[which] else {}
        for number, name in enumerate(name for name in names if name in spreads):
            _spread(axes, names.index(name) + shift, spreads[name], color, None if number else label)
    if key == "cluster":
        _cluster_rows(axes, figures, names)
    else:
        _rows(axes, names)
    axes.set_xlabel("score")
    _legend(axes)


def _agreement(axes: Axes, points: list[tuple[float, float]]) -> None:
    teacher, proxy = np.array(points).T
    axes.plot(teacher, proxy, ".", color=_BLUE, alpha=0.3 if len(points) > 500 else 0.7, markeredgewidth=0)
    axes.axline((teacher.mean(),) * 2, slope=1, color=_GREY, linewidth=1)
    axes.set(xlabel="teacher's score", ylabel="proxy's score")


def _kept(axes: Axes, kept: list[tuple[float, int]], splits: Figures) -> None:
    axes.step(*np.array(kept).T, where="post", color=_BLUE)
    for name, split in splits.items():
        if split["min_score"] is not None:
            axes.axvline(split["min_score"], color=_GREY, linewidth=1, linestyle="--")
            axes.text(
                split["min_score"], 0.02, f" {name}", transform=axes.get_xaxis_transform(), rotation=90, ha="right"
            )
    axes.set(xlabel="threshold of the score", ylabel="tokens kept", ylim=(0, None))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _mixture(axes: Axes, figures: Figures, clusters: list[str], splits: Figures) -> None:
    """Draw how far each cluster's share of each split is from its share of the source."""
    total = sum(totals["source_tokens"] for totals in figures["clusters"].values())
    source = np.array([figures["clusters"][cluster]["source_tokens"] for cluster in clusters]) / total
    for number, (name, split) in enumerate(splits.items()):
        shares = np.array([split["clusters"].get(cluster, 0) for cluster in clusters]) / split["tokens"]
        axes.plot(shares - source, range(len(clusters)), "os^Dv"[number % 5], label=name, alpha=0.8)
    axes.axvline(0, color=_GREY, linewidth=1)
    _cluster_rows(axes, figures, clusters)
    axes.xaxis.set(
        major_formatter=PercentFormatter(1),
        major_locator=MaxNLocator(5),
        label_text="share of the split less share of the source",
    )
    _legend(axes)


def _throughput(axes: Axes, points: list[tuple[float, float]]) -> None:
    times, rates = np.array(points).T
    unit, seconds = ("hours", 3600) if times[-1] > 10_000 else ("minutes", 60) if times[-1] > 180 else ("seconds", 1)
    axes.fill_between(times / seconds, rates, step="post", color=_BLUE, linewidth=0)
    axes.set(xlabel=f"{unit} since the first engine was up", ylabel="useful tokens/s", ylim=(0, None))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))


def _gpu_hours(axes: Axes, stages: dict[str, dict[str, float]]) -> None:
    left = np.zeros(len(stages))
    for outcome in sorted(
        {outcome for by_outcome in stages.values() for outcome in by_outcome}, key=lambda name: (name != "done", name)
    ):
        hours = np.array([by_outcome.get(outcome, 0) for by_outcome in stages.values()])
        axes.barh(range(len(stages)), hours, left=left, label=outcome.replace("_", " "))
        left += hours
    _rows(axes, list(stages))
    axes.set_xlabel("GPU-hours")
    _legend(axes)


def _rate(axes: Axes, rate: float) -> None:
    axes.bar_label(axes.barh([0, 1], [rate, PAPER_TOKENS_PER_GPU_SECOND], color=[_BLUE, _GREY]), fmt=" {:,.0f}")
    _rows(axes, ["this run", "the paper (397B on B200)"])
    axes.set(xlabel="useful tokens/s per allocated GPU", xlim=(0, 1.15 * max(rate, PAPER_TOKENS_PER_GPU_SECOND)))
