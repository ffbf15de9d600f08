"""Proving that every input row is in exactly one place and every committed file is whole, and repairing what is not."""

import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic import BaseModel

from kletter_hpc.common.errors import KletterError, MissingFile
from kletter_hpc.common.parallel import cores, forked_pool
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph, Halted
from kletter_hpc.runner.kinds import kind_of
from kletter_hpc.runner.local import do_work
from kletter_hpc.runner.upkeep import give_up, recover, update
from kletter_hpc.store.commit import Manifest, StoredFile, relink, whole_names
from kletter_hpc.store.folder import Folder

log = logging.getLogger(__name__)

TaskId = tuple[str, str]
"""The names of a stage and of one of its tasks."""


@dataclass
class Verification:
    """The result of `kletter verify`."""

    rows: int = 0
    translated: int = 0
    rejected: int = 0
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    repaired: list[str] = field(default_factory=list)
    """The problems that `repair` has dealt with."""
    unfinished: list[str] = field(default_factory=list)
    """The shards that are not translated yet."""

    @property
    def ok(self) -> bool:
        return not self.problems and not self.unfinished


class TaskCheck(BaseModel):
    """The result of checking one task's files."""

    problem: str | None = None
    lost: list[StoredFile] = []
    """The files of which no intact copy is left."""
    counts: dict[str, int] = {}


def check_here(run: Folder, tasks: list[TaskId]) -> list[TaskCheck]:
    """Check these tasks on all cores."""
    global _run
    _run = run
    with forked_pool() as pool:
        return list(pool.map(_check_in_pool, tasks, chunksize=1 + len(tasks) // (50 * cores())))


_run: Folder
"""The folder to check. It is set before the pool forks, so that its plans need not be sent with each task."""


def _check_in_pool(task: TaskId) -> TaskCheck:
    return check_task(_run, *task)


def check_task(run: Folder, stage_name: str, task: str) -> TaskCheck:
    """Check one task's files against their checksums, and then its records if its stage can prove them."""
    stage = kind_of(run).stages[stage_name]
    try:
        manifest = stage.manifest.read(run.manifest(stage_name, task))
    except KletterError as error:
        return TaskCheck(problem=str(error))
    check = TaskCheck()
    for file in manifest.files:
        whole = whole_names(run, file, by_checksum=True)
        if not whole:
            check.lost.append(file)
        for path in (path for path in file.names(run) if path not in whole and (not check.problem or not whole)):
            check.problem = f"{path} {'is not what was committed' if path.exists() else 'is missing'}"
    if not check.problem and stage.prove and any(each.name == task for each in stage.planned(run).values()):
        try:
            check.counts = stage.prove(run, task, manifest)
        except MissingFile as error:  # The fault is in what the records are compared with.
            check.problem = str(error)
        except (KletterError, ValueError) as error:
            # A translation that matches its checksum is never given up. The input may be what has changed.
            check.problem, check.lost = str(error), [] if stage.paid else manifest.files
    return check


def verify_folder(
    run: Folder, *, repair: bool = False, check: Callable[[Folder, list[TaskId]], list[TaskCheck]] = check_here
) -> Verification:
    """Check every committed task with `check`, and check that their counts add up to what is expected."""
    result = Verification()
    for ancestor in reversed(run.ancestors):
        remedy = "; repair the run that was redone, and run `kletter redo` again"
        result.problems += [f"its parent's {each}{remedy}" for each in _check_folder(Graph(ancestor), check, {})[0]]
    checks: dict[TaskId, TaskCheck] = {}
    problems, counts = _check_folder(graph := Graph(run, afresh=True), check, checks)
    if repair and problems:
        _repair(run, checks)
        # What was sound need not be read again, unless its records could not be counted before.
        stages = kind_of(run).stages
        checks = {task: c for task, c in checks.items() if not c.problem and (c.counts or not stages[task[0]].prove)}
        remaining, counts = _check_folder(graph := Graph(run, afresh=True), check, checks)
        result.repaired, problems = [problem for problem in problems if problem not in remaining], remaining
    result.problems += problems
    result.translated, result.rejected = counts["translated"], counts["rejected"]
    for state in graph.states.values():
        if state.stage.paid and state.stage.publishes(run):
            result.unfinished = [task for task in state.tasks if task not in state.done]
    return result


def _check_folder(
    graph: Graph, check: Callable[[Folder, list[TaskId]], list[TaskCheck]], checks: dict[TaskId, TaskCheck]
) -> tuple[list[str], Counter[str]]:
    """Check the tasks that are not in `checks` yet, and return all problems and the sums of the counts."""
    run, problems, total = graph.run, [], Counter[str]()
    committed = {name: sorted(run.committed(name)) for name in kind_of(run).stages}
    tasks = [(name, task) for name in committed for task in committed[name] if (name, task) not in checks]
    checks.update(zip(tasks, check(run, tasks), strict=True))
    for name in committed:
        counts, found = Counter[str](), []
        for task in committed[name]:
            counts.update(checks[name, task].counts)
            if problem := checks[name, task].problem:
                found.append(f"{name} {task}: {problem}")
        if state := graph.states.get(name):
            found += [f"{name} {task}: its manifest or some of its files are lost" for task in sorted(state.restorable)]
            found += [f"{name} {task}: it was finished, and its results are lost" for task in sorted(state.lost)]
            found += [f"{name} {task}: its files are lost, and {why}" for task, why in state.impossible.items()]
            if state.stage.paid and not state.restorable:
                found += [f"{run.path / path} belongs to no committed shard" for path in sorted(state.strays)]
            expected = state.stage.expected(run) if not found and state.stage.is_complete(run) else {}
            found += [f"there are {counts[key]:,} {key}, not {n:,}" for key, n in expected.items() if counts[key] != n]
        problems += found
        total.update(counts)
    return problems, total


def _repair(run: Folder, checks: dict[TaskId, TaskCheck]) -> None:
    """Relink, set aside and withdraw as needed, and rebuild here all that the translations need."""
    for (name, task), check in checks.items():
        if check.problem and (manifest := Manifest.read_if_whole(run.manifest(name, task))):
            for file in manifest.files:
                relink(run, file, by_checksum=True)
            if check.lost and (obstacle := recover(run, kind_of(run).stages[name], task, check.lost, asked=True)):
                log.warning("%s %s cannot be rebuilt: %s", name, task, obstacle)
    stages = Goal().stages(run)
    cheap = stages[: next((number for number, stage in enumerate(stages) if stage.paid), 0)]
    with contextlib.suppress(Halted):
        work = update(run, Goal(), thorough=True)
        while work and (work.restoring or work.stage in cheap):
            do_work(run, work, threading.Event())
            work = update(run, Goal())
    for name, state in Graph(run).states.items():
        give_up(run, name, state.lost)
        if state.lost:
            run.stage_file(name, "halted").unlink(missing_ok=True)
