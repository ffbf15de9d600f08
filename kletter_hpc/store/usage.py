"""The GPU time that attempts have used, and its totals by run, stage, day, node and outcome."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from statistics import median
from typing import Literal

from pydantic import BaseModel, computed_field

from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record

_SLOW = 0.8
_LEAST_NODES = 3


@dataclass
class AttemptUsage:
    """The time and the GPUs that one attempt used, and the tokens that it produced."""

    run: str
    stage: str
    task: str
    job: str | None
    node: str
    outcome: str
    start: float
    seconds: float
    gpus: int
    source: Literal["sacct", "heartbeats"]
    startup_seconds: float = 0
    """The time from the start until the engine was up."""
    lost_seconds: float = 0
    """The time spent on requests that an interruption cut short, plus the time from then to the job's end."""
    useful_tokens: float = 0
    source_tokens: float = 0

    @property
    def gpu_hours(self) -> float:
        return self.gpus * self.seconds / 3600


class Snapshot(Record):
    """The content of usage.json."""

    attempts: list[AttemptUsage]


def read_snapshot(run: Folder) -> list[AttemptUsage]:
    """Return the attempts in usage.json. A redo's list includes those of the runs that it improves."""
    paths = [folder.usage_path for folder in (*reversed(run.ancestors), run)]
    return [usage for path in paths if path.exists() for usage in Snapshot.read(path).attempts]


class Totals(BaseModel):
    """The summed usage of a group of attempts."""

    attempts: int = 0
    gpu_hours: float = 0
    startup_gpu_hours: float = 0
    generating_gpu_hours: float = 0
    lost_gpu_hours: float = 0
    useful_tokens: float = 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tokens_per_gpu_hour(self) -> float | None:
        return self.useful_tokens / self.gpu_hours if self.gpu_hours else None

    def add(self, usage: AttemptUsage, begin: float, end: float) -> None:
        """Add the part of an attempt between two times. Start-up counts at its beginning, and lost time at its end."""
        ready, stopped = usage.start + usage.startup_seconds, usage.start + usage.seconds - usage.lost_seconds

        def within(first: float, last: float) -> float:
            return max(0, min(last, end) - max(first, begin))

        hours = usage.gpus / 3600
        self.attempts += 1
        self.gpu_hours += hours * (end - begin)
        self.startup_gpu_hours += hours * within(usage.start, ready)
        self.generating_gpu_hours += hours * within(ready, stopped)
        self.lost_gpu_hours += hours * within(stopped, end)
        share = within(ready, stopped) / (stopped - ready) if stopped > ready else begin == usage.start
        self.useful_tokens += usage.useful_tokens * share


class Usage(BaseModel):
    source: str
    """A phrase that says where the figures come from."""
    total: Totals
    by: dict[str, dict[str, Totals]]
    """The totals grouped by run, stage, day, node and outcome."""
    slow_nodes: dict[str, float]
    """The nodes that generated well below their run's median rate, each with its rate as a share of that median."""


def add_up(usages: list[AttemptUsage]) -> Usage:
    """Return the totals of these attempts, overall and by group."""
    total = Totals()
    by: dict[str, dict[str, Totals]] = {key: defaultdict(Totals) for key in ("run", "stage", "day", "node", "outcome")}
    for usage in usages:
        for totals in (total, *(by[key][getattr(usage, key)] for key in by if key != "day")):
            totals.add(usage, usage.start, usage.start + usage.seconds)
        for day, begin, end in _days(usage):
            by["day"][day].add(usage, begin, end)
    by = {key: groups if key == "stage" else dict(sorted(groups.items())) for key, groups in by.items()}
    return Usage(source=describe_source(usages), total=total, by=by, slow_nodes=_slow_nodes(usages))


def describe_source(usages: Iterable[AttemptUsage]) -> str:
    """Return a phrase that says whether the figures come from sacct, from heartbeats, or from both."""
    sources = [usage.source for usage in usages]
    if "sacct" not in sources:
        return "measured by the tasks' own heartbeats, without SLURM accounting"
    if unlisted := sources.count("heartbeats"):
        return f"measured by sacct, and by heartbeats for {unlisted} attempts that it does not list"
    return "measured by sacct"


def _days(usage: AttemptUsage) -> Iterator[tuple[str, float, float]]:
    """Yield each day of an attempt with its begin and end on that day. Days are in local time, as in sacct."""
    begin, end = usage.start, usage.start + usage.seconds
    while True:
        day = datetime.fromtimestamp(begin).date()
        midnight = datetime.combine(day + timedelta(days=1), time()).timestamp()
        yield day.isoformat(), begin, min(end, midnight)
        if end <= midnight:
            return
        begin = midnight


def _slow_nodes(usages: list[AttemptUsage]) -> dict[str, float]:
    runs: dict[str, dict[str, Totals]] = defaultdict(lambda: defaultdict(Totals))
    for usage in usages:
        if usage.useful_tokens:
            runs[usage.run][usage.node].add(usage, usage.start, usage.start + usage.seconds)
    slow: dict[str, float] = {}
    for nodes in runs.values():
        rates = {node: t.useful_tokens / t.generating_gpu_hours for node, t in nodes.items() if t.generating_gpu_hours}
        if len(rates) >= _LEAST_NODES:
            usual = median(rates.values())
            slow |= {node: rate / usual for node, rate in sorted(rates.items()) if rate < _SLOW * usual}
    return slow
