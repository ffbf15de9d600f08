"""What a stage declares, and how its tasks and results are looked up."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from kletter_hpc.common.errors import MissingFile, PermanentError
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.store.commit import Manifest, StoredFile
from kletter_hpc.store.folder import Folder, PlannedTask, StagePlan
from kletter_hpc.store.record import Record

Worker = Callable[[Attempt], None]
"""A function that does one task and commits it."""

ONLY = ""
"""The label of the task of a stage that has just one."""


@dataclass(frozen=True)
class Task:
    """The description of one task, which holds what sets it apart from the others of its stage."""

    settings: object = None
    """The JSON values that decide the task's result, besides the settings of its stage."""
    reads: dict[Stage[Any], list[str]] = field(default_factory=dict)
    """The labels of the tasks that this task reads, by stage. It reads all tasks of a stage that is not listed."""
    size: int = 0
    """The amount of work, in the units of the task's heartbeat. The time left is estimated from it."""


@dataclass(frozen=True)
class Needs:
    """The resources that a task requests from SLURM."""

    tables: tuple[str, ...]
    """The tables under [slurm] that apply. A later one overrides an earlier one."""
    gpus: bool = False
    nodes: Callable[[Any], int] = lambda _config: 1
    overrides: Callable[[Any], dict[str, int]] = lambda _config: {}
    """A function that returns the [slurm] values that follow from the rest of the config."""


class Summary[M: Manifest](Record):
    """A copy of a stage's manifests in one file, so that no reader has to open thousands."""

    manifests: dict[str, M]


@dataclass(frozen=True, eq=False)
class Stage[M: Manifest]:
    """One step of a pipeline. Its functions take the folder, unless their description says otherwise."""

    name: str
    worker: Callable[[Any], AbstractContextManager[Worker]]
    needs: Needs
    manifest: type[M]
    """The type of its manifests, with the fields that other stages look up and that its summary holds."""
    reads: tuple[Stage[Any], ...] = ()
    settings: Callable[[Any], object] | None = lambda _run: None
    """A function that returns the JSON values that decide the results. If None, tasks are named by label alone."""
    tasks: Callable[[Any], dict[str, Task] | None] = lambda _run: {ONLY: Task()}
    """A function that returns the stage's tasks by label, or None while they cannot be known yet."""
    table: str | None = None
    """The config table that turns this stage on. If None, no table is needed."""
    is_needed: Callable[[Any], bool] = lambda _run: True
    """A function that returns whether the folder's other settings call for this stage."""
    check: Callable[[Any, bool], list[str]] = lambda _run, _thorough: []
    """A function that raises an error if the tasks cannot run in this environment, and returns warnings."""
    problem: Callable[[Any, bool], str | None] = lambda _run, _finished: None
    """A function that returns why the results stop the run. Its flag says whether all requested tasks are done."""

    varies: bool = False
    """Whether a repeated task may give another result. Later stages then depend on the result, not just settings."""
    keeps_outdated: bool = False
    """Whether results are kept when the settings change, because they are expensive and the change may be undone."""
    publishes: Callable[[Any], Collection[str]] = lambda _run: ()
    """Returns glob patterns of the final names of its files."""
    editable: Callable[[Any], list[str]] = lambda _run: []
    """A function that returns the files written without a commit. If one is missing, the stage runs again."""
    before_withdrawal: Callable[[Any], None] = lambda _run: None
    """Is called before outdated tasks of the stage are withdrawn."""
    paid: tuple[str, ...] = ()
    """Glob patterns of the files that cost GPU-hours. They are never deleted, and never made again unasked."""
    restorable: Callable[[Any], set[str]] | None = None
    """A function that returns the tasks whose `paid` files exist.

    If such a task has no manifest, its worker only rebuilds the other files.
    """
    obstacle: Callable[[Any, str], str | None] = lambda _run, _task: None
    """A function that returns why the task with this name cannot be done again, or None if it can."""
    prove: Callable[[Any, str, M], dict[str, int]] | None = None
    """A function for `verify` that rereads a task's records, raises if they are wrong, and returns their counts."""
    expected: Callable[[Any], dict[str, int]] = lambda _run: {}
    """A function that returns what the counts from `prove` must add up to once the stage is complete."""

    useful_tokens: Callable[[M], int] | None = None
    """A function that returns a task's accepted tokens. It marks the translating stage, which `--shards` limits."""
    reads_usage: bool = False
    """Whether usage.json must be updated from SLURM's accounting before the stage runs."""
    assist: Callable[[Any, str, Place, int], None] | None = None
    """A function that runs on each further node of a task, given the task's name, its place and the node's rank."""

    def is_in(self, run: Folder) -> bool:
        """Return whether the folder's config turns this stage on."""
        return (self.table is None or bool(getattr(run.config, self.table))) and self.is_needed(run)

    def planned(self, run: Folder) -> dict[str, PlannedTask]:
        """Return the stage's planned tasks by label."""
        if self.name not in run.plans:
            run.plans[self.name] = StagePlan.read(run.stage_file(self.name, "plan")) if self.is_in(run) else StagePlan()
        return run.plans[self.name].tasks

    def label(self, run: Folder, task: str) -> str:
        """Return the label of the planned task with this name."""
        if (label := next((label for label, each in self.planned(run).items() if each.name == task), None)) is None:
            raise PermanentError("the task's settings or shards have changed since it was queued; run or submit again")
        return label

    def manifest_path(self, run: Folder, label: str = ONLY) -> Path:
        return run.manifest(self.name, self.planned(run)[label].name)

    def result(self, run: Folder, label: str = ONLY) -> M:
        """Return the manifest of one task, which must be committed."""
        return self.manifest.read(self.manifest_path(run, label))

    def results(self, run: Folder) -> dict[str, M]:
        """Return the manifests of the committed tasks, by label."""
        if self.name not in run.manifests:
            self.load_manifests(run, run.committed(self.name))
        manifests = run.manifests[self.name]
        return {label: manifests[task.name] for label, task in self.planned(run).items() if task.name in manifests}

    def all_results(self, run: Folder) -> dict[str, M]:
        """Return the manifest of every planned task, and raise MissingFile if one has disappeared."""
        results = self.results(run)
        for label in self.planned(run).keys() - results.keys():
            raise MissingFile(self.manifest_path(run, label))
        return results

    def is_complete(self, run: Folder) -> bool:
        return 0 < len(self.planned(run)) == len(self.results(run))

    def load_manifests(self, run: Folder, tasks: set[str], *, afresh: bool = False) -> set[str]:
        """Cache these tasks' intact manifests in `run`, and return the task names that the stage's summary holds."""
        summary_type: type[Summary[M]] = Summary[self.manifest]  # type: ignore[name-defined]
        summary = summary_type.read_if_whole(run.stage_file(self.name, "summary")) if not afresh else None
        known: dict[str, M | None] = dict(summary.manifests) if summary else {}
        summarised, unread = set(known), sorted(tasks - known.keys())
        read = files.in_threads(lambda task: self.manifest.read_if_whole(run.manifest(self.name, task)), unread)
        known.update(zip(unread, read, strict=True))
        run.manifests[self.name] = {task: known[task] for task in sorted(tasks) if known[task]}
        return summarised

    def is_paid(self, file: StoredFile) -> bool:
        """Return whether this file cost GPU-hours to make."""
        return any(Path(file.path).match(pattern) for pattern in self.paid)


def for_each_task(function: str) -> Callable[[Any], AbstractContextManager[Worker]]:
    """Return a worker that calls a function such as `stages.release.tally:tally_shard` with the folder and attempt.

    The function is imported when a task needs it, so that `status` loads no heavy library.
    """
    return lambda run: nullcontext(partial(imported(function), run))


def imported(function: str) -> Callable[..., Any]:
    """Return a function that imports the named one when it is called."""
    return lambda *arguments: resolve_name(f"kletter_hpc.{function}")(*arguments)
