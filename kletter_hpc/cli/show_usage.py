"""Writing GPU-hours as a table, CSV, JSON or Prometheus text."""

import csv
import io

from kletter_hpc.cli.tables import table
from kletter_hpc.store.usage import Totals, Usage

_HEADINGS = ("attempts", "GPU-hours", "start-up", "generating", "lost", "useful tokens", "tokens/GPU-hour")


def render(usage: Usage, format: str) -> str:
    if format == "json":
        return usage.model_dump_json(indent=2) + "\n"
    return {"table": _table, "csv": _csv, "prometheus": _prometheus}[format](usage)


def _table(usage: Usage) -> str:
    rows: list[list[str]] = []
    for key, groups in (usage.by | {"total": {"": usage.total}}).items():
        for number, (name, totals) in enumerate(groups.items()):
            values = totals.model_dump().items()
            cells = ["" if v is None else f"{v:,.3f}" if k.endswith("gpu_hours") else f"{v:,.0f}" for k, v in values]
            rows.append([key if number == 0 else "", name, *cells])
        rows.append([])
    slow = [f"slow node: {node} generates at {share:.0%} of the median" for node, share in usage.slow_nodes.items()]
    return "\n".join([table(["by", "", *_HEADINGS], rows, left=2), "", usage.source, *slow, ""])


def _csv(usage: Usage) -> str:
    writer = csv.DictWriter(
        text := io.StringIO(), ["by", "name", *Totals().model_dump(), "slow", "source"], lineterminator="\n"
    )
    writer.writeheader()
    for key, groups in ({"total": {"": usage.total}} | usage.by).items():
        for name, totals in groups.items():
            slow = key == "node" and name in usage.slow_nodes
            writer.writerow({"by": key, "name": name, **totals.model_dump(), "slow": int(slow), "source": usage.source})
    return text.getvalue()


def _prometheus(usage: Usage) -> str:
    from prometheus_client import CollectorRegistry, Gauge, generate_latest

    registry = CollectorRegistry()

    def gauge(name: str, help: str, *labels: str) -> Gauge:
        return Gauge(f"kletter_{name}", help, labels, registry=registry)

    gauge("gpu_hours", f"Allocated GPU-hours of all attempts, {usage.source}").set(usage.total.gpu_hours)
    for key, groups in usage.by.items():
        hours = gauge(f"{key}_gpu_hours", f"Allocated GPU-hours by {key} and phase", key, "phase")
        tokens = gauge(f"{key}_useful_tokens", f"Tokens of accepted translations by {key}", key)
        attempts = gauge(f"{key}_attempts", f"Attempts by {key}", key)
        for name, totals in groups.items():
            for phase in ("startup", "generating", "lost"):
                hours.labels(name, phase).set(getattr(totals, f"{phase}_gpu_hours"))
            tokens.labels(name).set(totals.useful_tokens)
            attempts.labels(name).set(totals.attempts)
    slow = gauge("slow_node_ratio", "A slow node's rate as a share of its run's median", "node")
    for node, share in usage.slow_nodes.items():
        slow.labels(node).set(share)
    return generate_latest(registry).decode()
