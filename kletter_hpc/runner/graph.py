"""Deriving from the stages' declarations what their tasks are called, and which are done, outdated or lost.

A task's name is its label and a fingerprint of its settings and of the tasks that it reads. A changed setting or a
further shard therefore renames exactly the tasks that depend on it. Nothing here writes, and the file calls are a
few for each stage plus one for each manifest that its summary lacks.
"""

import glob
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.kinds import kind_of
from kletter_hpc.store import files
from kletter_hpc.store.budget import why_stopped
from kletter_hpc.store.commit import StoredFile, whole_names
from kletter_hpc.store.folder import Folder, PlannedTask, StagePlan
from kletter_hpc.store.migrations import TaskNames
from kletter_hpc.store.stage import Needs, Stage, Task


class Halted(KletterError):
    """A stage's results stop the run until the user has dealt with them."""


class Work(NamedTuple):
    stage: Stage[Any]
    tasks: list[str]
    restoring: bool = False
    """The tasks only rebuild lost files."""

    @property
    def needs(self) -> Needs:
        return Needs(()) if self.restoring else self.stage.needs


@dataclass
class StageState:
    """What one look at a stage has found. All sets hold names of tasks, except `strays`."""

    stage: Stage[Any]
    known: bool = False
    """Its tasks could be derived. They cannot while a stage that it reads awaits restoring."""
    reached: bool = False
    """All that is asked of the stages before it is done."""
    tasks: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)
    done: set[str] = field(default_factory=set)
    summarised: set[str] = field(default_factory=set)
    outdated: set[str] = field(default_factory=set)
    unreadable: set[str] = field(default_factory=set)
    restorable: set[str] = field(default_factory=set)
    unpublished: dict[str, StoredFile] = field(default_factory=dict)
    """The tasks that have a file whose final name is missing, each with one such file."""
    strays: set[str] = field(default_factory=set)
    """Paths that look like the stage's output and that no manifest lists."""
    lost: set[str] = field(default_factory=set)
    """These were finished once, and nothing of their paid results is left."""
    impossible: dict[str, str] = field(default_factory=dict)
    """Why each of these unfinished tasks cannot be done. Later stages go on without them as far as they can."""
    problem: str | None = None


class Graph:
    """One look at a folder. It leaves the plans and manifests on the folder, where the stages look them up."""

    def __init__(self, run: Folder, goal: Goal | None = None, *, afresh: bool = False) -> None:
        """Look at the folder. With `afresh`, every manifest is read again, whatever the summaries say."""
        self.run, self.goal, self._afresh = run, goal or Goal(), afresh
        self.names = TaskNames(run.path)
        self.states: dict[str, StageState] = {}
        self._versions: dict[str, dict[str, str]] = {}
        run.plans, run.manifests = {}, {}
        reached = True
        for stage in Goal().stages(run):
            self.states[stage.name] = state = self._look_at(stage, reached)
            reached &= state.known and not state.restorable and state.done.issuperset(state.asked)

    def next_work(self) -> Work | None:
        """Return the unfinished tasks of the first incomplete stage, or None if the goal is reached."""
        states = [self.states[stage.name] for stage in self.goal.stages(self.run)]
        for state in states:
            if state.restorable:
                return Work(state.stage, sorted(state.restorable), restoring=True)
            if state.problem and (state.tasks or not state.known):
                raise Halted(state.problem)
            if unfinished := [task for task in state.asked if task not in state.done]:
                return Work(state.stage, unfinished)
        # A stage that could have no tasks lets the report be written first, and does not fail a mere trial.
        for state in states if self.goal.shards is None else ():
            if state.problem:
                raise Halted(state.problem)
        return None

    def _look_at(self, stage: Stage[Any], reached: bool) -> StageState:
        run, state = self.run, StageState(stage, reached=reached)
        # A task commits before it publishes, so in this order a file that was just published is never a stray.
        published = {path for pattern in stage.publishes(run) for path in glob.iglob(pattern, root_dir=run.path)}
        with_results = stage.restorable(run) if stage.restorable else set()
        entries = files.names(run.work(stage.name))
        committed = {entry.removesuffix(".json") for entry in entries if entry.endswith(".json")}

        reads = {name: read for name, read in kind_of(run).reads(stage).items() if read.is_in(run)}
        tasks = stage.tasks(run) if all(read.name in self._versions for read in reads.values()) else None
        derived = self._derive_names(stage, tasks or {}, reads)
        names = {label: self.names.name(stage.name, label, name) for label, name in derived.items()}
        planned = {label: PlannedTask(name=names[label], size=task.size) for label, task in (tasks or {}).items()}
        run.plans[stage.name], run.manifests[stage.name] = StagePlan(tasks=planned), {}
        if tasks is None:
            state.strays = published
            state.problem = "its tasks cannot be planned; `kletter verify --repair` says why" if reached else None
            return state

        state.known, state.tasks = True, list(dict.fromkeys(names.values()))
        current = committed.intersection(state.tasks)
        if current and not all((run.path / path).exists() for path in stage.editable(run)):
            current, state.outdated = set(), current
        if not stage.keeps_outdated:
            state.outdated |= {entry.removesuffix(".json") for entry in entries}.difference(state.tasks)
        state.summarised = stage.load_manifests(run, current, afresh=self._afresh)
        manifests = run.manifests[stage.name]
        state.done, state.unreadable = set(manifests), current - manifests.keys()
        state.restorable = with_results.intersection(state.tasks) - state.done
        unfinished = set(state.tasks) - state.done - state.restorable
        if stage.restorable:
            state.lost = once_finished(run, stage.name) & unfinished
        else:
            state.impossible = {task: why for task in sorted(unfinished) if (why := stage.obstacle(run, task))}
        state.asked = [task for task in self.goal.tasks(stage, state.tasks, state.done) if task not in state.impossible]
        listed = {
            file.published: (task, file) for task in manifests for file in manifests[task].files if file.published
        }
        state.strays = published - listed.keys()
        state.unpublished = dict(listed[path] for path in listed.keys() - published)
        if state.lost and not state.restorable:
            state.problem = _lost(f"The result of {stage.name} {min(state.lost)} ({len(state.lost):,} in all)")
        elif not state.restorable:
            results = {label: manifest.version for label, manifest in stage.results(run).items()}
            self._versions[stage.name] = results if stage.varies else derived
            state.problem = self._problem(state) if reached else None
        return state

    def _derive_names(self, stage: Stage[Any], tasks: dict[str, Task], reads: dict[str, Stage[Any]]) -> dict[str, str]:
        if stage.settings is None or not tasks:
            return {label: label for label in tasks}
        versions = {name: self._versions[read.name] for name, read in reads.items()}
        whole = {name: fingerprint(each) for name, each in versions.items()}
        stage_key, names = fingerprint(stage.name, stage.settings(self.run)), {}
        for label, task in tasks.items():
            parts = {read.name: labels for read, labels in task.reads.items() if read.name in versions}
            inputs = whole | {name: fingerprint(*map(versions[name].get, labels)) for name, labels in parts.items()}
            key = fingerprint(stage_key, task.settings, inputs)
            names[label] = f"{label}-{key}" if label else key
        return names

    def _problem(self, state: StageState) -> str | None:
        run, stage = self.run, state.stage
        for file in state.unpublished.values():
            if stage.is_paid(file) and not whole_names(run, file, by_checksum=False):
                return _lost(str(run.path / str(file.published)))
        # A run that has been halted stays so until its cause is gone, however much more is asked for.
        finished = state.done.issuperset(state.asked) or run.stage_file(stage.name, "halted").exists()
        if problem := stage.problem(run, finished):
            return problem
        if stage.needs.gpus and run.config.run.max_gpu_hours and not state.done.issuperset(state.asked):
            return why_stopped(run, stage.name, finished_shards=len(state.done) if stage.useful_tokens else 0)
        return None


def once_finished(run: Folder, stage: str) -> set[str]:
    """Return the tasks that the runner has seen finished. That record is outside work/, to outlast a purge."""
    path = run.stage_file(stage, "finished")
    return set(path.read_text().split()) if path.exists() else set()


def _lost(subject: str) -> str:
    return (
        f"{subject} is lost, and making it again costs GPU-hours. Put its files back, or run `kletter verify --repair` "
        "to have it translated again"
    )


def load_plans[F: Folder](run: F) -> F:
    """Derive the plans of a folder and of those inside it, so that their results can be read."""
    for ancestor in reversed(run.ancestors):
        Graph(ancestor)
    for state in Graph(run).states.values():
        if state.stage.paid and (state.restorable or state.lost or (state.strays and not state.known)):
            raise KletterError(
                f"some files of {run.path} are lost. `kletter verify --repair` or {run.command} rebuilds them from the "
                "translations, without the engine"
            )
    return run
