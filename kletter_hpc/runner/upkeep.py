"""Keeping a folder in line with its graph: recovering lost files, withdrawing outdated ones and committing plans."""

import contextlib
import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph, StageState, Work, once_finished
from kletter_hpc.store import files, migrations
from kletter_hpc.store.commit import (
    Manifest,
    StoredFile,
    relink,
    remove_leftovers,
    remove_published,
    reopened_manifest,
    set_aside,
    withdraw,
)
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Stage, Summary

log = logging.getLogger(__name__)


def update(run: Folder, goal: Goal, *, thorough: bool = False) -> Work | None:
    """Update the folder and return the next work.

    Looking for every committed file takes a few calls for each task, so it is done only if it is asked for with
    `thorough`, or if a task has missed a file.
    """
    for ancestor in reversed(run.ancestors) if thorough else ():
        _commit_plans(Graph(ancestor))
    marks = [run.stage_file(name, "missing") for name in files.names(run.path / "stages", ".missing")]
    thorough = thorough or bool(marks)
    graph = Graph(run, goal, afresh=thorough)
    if sum(_recover_stage(run, state, thorough) for state in graph.states.values()):
        graph = Graph(run, goal, afresh=thorough)
    for mark in marks:
        mark.unlink(missing_ok=True)
    for name, state in graph.states.items() if thorough else ():
        if not state.known and run.committed(name):  # Its files can be looked for once its tasks are known again.
            files.replace(run.stage_file(name, "missing"), b"")
    for state in graph.states.values():
        if state.outdated:
            state.stage.before_withdrawal(run)
            files.in_threads(partial(withdraw, run, state.stage.name), state.outdated)
    _commit_plans(graph)
    for state in graph.states.values():
        if state.problem:
            _write_if_changed(run.stage_file(state.stage.name, "halted"), state.problem.encode())
        elif state.reached and not state.restorable:  # Otherwise its problem has not been looked for.
            run.stage_file(state.stage.name, "halted").unlink(missing_ok=True)
    work = graph.next_work()
    if work and not work.stage.paid:  # Strays come from lost commits, and would mix with the new files.
        for path in graph.states[work.stage.name].strays:
            remove_published(run.path / path)
    return work


def recover(run: Folder, stage: Stage[Any], task: str, lost: list[StoredFile], *, asked: bool = False) -> str | None:
    """Arrange for a task to make its lost files again, or return why it cannot.

    Files that cost GPU-hours are made again only if the user has `asked` for that.
    """
    loses_paid_work = any(map(stage.is_paid, lost))
    if loses_paid_work and not asked:
        return "only the engine can make them again; run `kletter verify --repair` to allow that"
    if obstacle := stage.obstacle(run, task):
        return obstacle
    for path in (path for file in lost for path in file.names(run)):
        set_aside(run, path)
    if stage.restorable and not loses_paid_work:
        run.stage_file(stage.name, "summary").unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # Another process was quicker.
            os.rename(run.manifest(stage.name, task), reopened_manifest(run, stage.name, task))
        return None
    manifest = Manifest.read_if_whole(run.manifest(stage.name, task))
    for file in filter(stage.is_paid, manifest.files if manifest else ()):
        for path in file.names(run):
            set_aside(run, path)
    withdraw(run, stage.name, task)
    give_up(run, stage.name, {task})
    return None


def give_up(run: Folder, stage: str, tasks: set[str]) -> None:
    """Let tasks whose paid results are lost be done again."""
    if tasks & (finished := once_finished(run, stage)):
        files.replace(run.stage_file(stage, "finished"), "\n".join(sorted(finished - tasks)).encode())


def _recover_stage(run: Folder, state: StageState, thorough: bool) -> bool:
    """Relink or recover what the stage has lost, and return whether it had lost anything."""
    stage, manifests = state.stage, run.manifests[state.stage.name]
    for task in state.unreadable:
        set_aside(run, run.manifest(stage.name, task))

    def lost_files(task: str) -> list[StoredFile]:
        lost = [file for file in manifests[task].files if not relink(run, file)]
        if not lost:
            remove_leftovers(run, stage.name, task, manifests[task])
        return lost

    tasks = sorted(state.done if thorough else state.unpublished)
    losses = {task: lost for task, lost in zip(tasks, files.in_threads(lost_files, tasks), strict=True) if lost}
    obstacles = {task: recover(run, stage, task, lost) for task, lost in losses.items()}
    if recovered := [task for task in losses if not obstacles[task]]:
        example = losses[recovered[0]][0].path
        log.warning(
            "%d %s tasks have lost files, such as %s. They will be rebuilt", len(recovered), stage.name, example
        )
    if blocked := [task for task in losses if obstacles[task]]:
        example, obstacle = losses[blocked[0]][0].path, obstacles[blocked[0]]
        log.warning(
            "%d %s tasks have lost files that cannot be rebuilt, such as %s: %s",
            len(blocked),
            stage.name,
            example,
            obstacle,
        )
    return bool(losses or state.unreadable or state.unpublished)


def _commit_plans(graph: Graph) -> None:
    run = graph.run
    for name, state in graph.states.items():
        if state.known:
            _write_if_changed(run.stage_file(name, "plan"), run.plans[name].encode())
        if state.stage.restorable and not state.done <= (finished := once_finished(run, name)):
            files.replace(run.stage_file(name, "finished"), "\n".join(sorted(finished | state.done)).encode())
        # A summary must forget a lost commit, since the task's next commit has the same name.
        if not state.done:
            run.stage_file(name, "summary").unlink(missing_ok=True)
        elif state.done != state.summarised or state.outdated:
            summary = Summary[state.stage.manifest](manifests=run.manifests[name])  # type: ignore[name-defined]
            _write_if_changed(run.stage_file(name, "summary"), summary.encode())


def _write_if_changed(path: Path, content: bytes) -> None:
    with contextlib.suppress(FileNotFoundError):
        if path.read_bytes() == content:
            return
    files.replace(path, content)


def upgrade(run: Folder) -> None:
    """Record what a folder of an earlier format has done, while its settings are still those that it was made with."""
    if migrations.is_outdated(run.path):
        for ancestor in reversed(run.ancestors):
            Graph(ancestor)
        Graph(run).names.save()
        run.freeze(run.settings)
