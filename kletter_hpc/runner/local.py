"""Doing a run's tasks in this process, one after the other."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kletter_hpc.common.errors import MissingFile
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Work
from kletter_hpc.runner.tasks import do_task
from kletter_hpc.runner.upkeep import update
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.store.folder import Folder


def run_here(run: Folder, goal: Goal, save_usage: Callable[[Folder], None]) -> None:
    """Do all that the goal asks for. `save_usage` brings usage.json up to date for the stages that read it."""
    with stop_on(signal.SIGTERM, signal.SIGUSR2) as stop:
        stages, work = goal.stages(run), update(run, goal, thorough=True)
        for stage in stages[stages.index(work.stage) + work.restoring :] if work else ():
            stage.check(run, False)  # A missing teacher should be reported before the translation, not after it.
        missed: set[str] = set()
        while work:
            if work.stage.reads_usage:
                save_usage(run)
            try:
                do_work(run, work, stop)
            except MissingFile as error:  # The file was just purged. If it cannot be rebuilt, the error recurs.
                if str(error) in missed:
                    raise
                missed.add(str(error))
                work = update(run, goal, thorough=True)
            else:
                work = update(run, goal)


def do_work(run: Folder, work: Work, stop: threading.Event) -> None:
    """Do these tasks one after the other, and stop early if their stage is halted."""
    sizes = {task.name: task.size for task in work.stage.planned(run).values()}
    later_units = sum(sizes[task] for task in work.tasks)
    with work.stage.worker(run) as worker:
        for number, task in enumerate(work.tasks, 1):
            later_units -= sizes[task]
            attempt = Attempt(run, work.stage.name, task, Place(), stop, work.restoring)
            attempt.check_stop()
            do_task(attempt, worker, f"{work.stage.name} {number}/{len(work.tasks)}", later_units)
            if attempt.stage_halted:
                return


@contextmanager
def stop_on(*signals: signal.Signals) -> Iterator[threading.Event]:
    """Yield a flag that these signals set. Only the main thread can receive them."""
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in signals if is_main}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
