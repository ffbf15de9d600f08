"""The stages from scan to index. Their labels are already fingerprints, so they also serve as task names.

A run that takes every input row needs only prepare and index. One that chooses its rows first scans the input, finds
the first copy of each text, and draws from those; prepare then stores only the rows that were drawn.
"""

import math
from collections.abc import Callable, Iterable

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.stages.instalments import Instalment
from kletter_hpc.stages.prepare.records import ScanOutline
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import Needs, Stage, Task, for_each_task

_GROUPS_PER_DEDUPLICATION = 16

TasksOf = Callable[[RunFolder, Instalment], Iterable[str]]
"""A function that returns the names of one stage's tasks for one instalment."""


def scan_tasks(run: RunFolder, instalment: Instalment) -> dict[str, str]:
    """Return the scans of all files that the run had at this instalment, each with the name of its file group."""
    if not instalment.choice:
        return {}
    key = fingerprint(instalment.choice.deduplicate, run.settings.ranking)[:8]
    return {f"{group}-{key}": group for group in list(run.settings.prepare_tasks)[: instalment.end_group]}


def deduplicate_tasks(run: RunFolder, instalment: Instalment) -> list[str]:
    """Return the tasks that find first copies. Each takes an equal range of the texts' hashes."""
    if not (instalment.choice and instalment.choice.deduplicate):
        return []
    key = fingerprint(scans := list(scan_tasks(run, instalment)))
    return [f"{number:04d}-{key}" for number in range(math.ceil(len(scans) / _GROUPS_PER_DEDUPLICATION))]


def prepare_tasks(run: RunFolder, instalment: Instalment) -> dict[str, str]:
    """Return the tasks that store an instalment's rows, each with the name of its file group."""
    groups = list(run.settings.prepare_tasks)[instalment.first_group : instalment.end_group]
    return {f"{group}-{instalment.key}" if instalment.choice else group: group for group in groups}


def _draw_tasks(_run: RunFolder, instalment: Instalment) -> list[str]:
    return [instalment.key] if instalment.choice else []


def instalment_of(run: RunFolder, task: str, tasks_of: TasksOf) -> Instalment:
    """Return the first instalment that needs this task."""
    return next(each for each in run.settings.instalments if task in tasks_of(run, each))


def _for_all_instalments(tasks_of: TasksOf) -> Callable[[RunFolder], dict[str, Task]]:
    return lambda run: {task: Task() for each in run.settings.instalments for task in tasks_of(run, each)}


def _missing_input(
    tasks_of: Callable[[RunFolder, Instalment], dict[str, str]],
) -> Callable[[RunFolder, str], str | None]:
    """Return the obstacle of a stage whose lost results can be made again only from the input."""

    def obstacle(run: RunFolder, task: str) -> str | None:
        # Without an index, nothing can go on without this task.
        for instalment in (each for each in run.settings.instalments if run.manifest("index", each.key).exists()):
            if task in (tasks := tasks_of(run, instalment)):
                paths = (run.settings.input_root / file.name for file in run.settings.prepare_tasks[tasks[task]])
                return next((f"its input {path} is gone too" for path in paths if not path.exists()), None)
        return None

    return obstacle


def lost_scan(run: RunFolder, instalment: Instalment) -> str | None:
    """Return why one of an instalment's scans, which is lost, cannot be made again. Return None if all can."""
    lost = (task for task in scan_tasks(run, instalment) if not SCAN.manifest_path(run, task).exists())
    return next((why for task in lost if (why := SCAN.obstacle(run, task))), None)


def _missing_scan(tasks_of: TasksOf) -> Callable[[RunFolder, str], str | None]:
    """Return the obstacle of a stage that reads only the scans."""

    def obstacle(run: RunFolder, task: str) -> str | None:
        indexed = (each for each in run.settings.instalments if run.manifest("index", each.key).exists())
        return next((lost_scan(run, each) for each in indexed if task in tasks_of(run, each)), None)

    return obstacle


SCAN = Stage(
    "scan",
    for_each_task("stages.prepare.scan:scan"),
    Needs(("prepare",)),
    ScanOutline,
    settings=None,
    tasks=_for_all_instalments(scan_tasks),
    is_needed=lambda run: any(each.choice for each in run.settings.instalments),
    obstacle=_missing_input(scan_tasks),
)
DEDUPLICATE = Stage(
    "deduplicate",
    for_each_task("stages.prepare.deduplicate:deduplicate"),
    Needs(("prepare",)),
    Manifest,
    reads=(SCAN,),
    settings=None,
    tasks=_for_all_instalments(deduplicate_tasks),
    is_needed=lambda run: any(each.choice and each.choice.deduplicate for each in run.settings.instalments),
    obstacle=_missing_scan(deduplicate_tasks),
)
DRAW = Stage(
    "draw",
    for_each_task("stages.prepare.draw:draw"),
    Needs(("index",)),
    Manifest,
    reads=(SCAN, DEDUPLICATE),
    settings=None,
    tasks=_for_all_instalments(_draw_tasks),
    is_needed=SCAN.is_needed,
    obstacle=_missing_scan(_draw_tasks),
)
PREPARE = Stage(
    "prepare",
    for_each_task("stages.prepare.prepare:prepare"),
    Needs(("prepare",)),
    Manifest,
    reads=(DRAW,),
    settings=None,
    tasks=_for_all_instalments(prepare_tasks),
    obstacle=_missing_input(prepare_tasks),
)
INDEX = Stage(
    "index",
    for_each_task("stages.prepare.index:build_index"),
    Needs(("index",)),
    Manifest,
    reads=(PREPARE,),
    settings=None,
    tasks=_for_all_instalments(lambda _run, instalment: [instalment.key]),
)
