"""Doing a run's tasks in this process, one after the other."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kletter_hpc.cluster.usage import save_snapshot
from kletter_hpc.runner.tasks import Goal, do_task
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.translate.worker import TRANSLATE
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.store.folder import RunFolder


def run_here(run: RunFolder, goal: Goal) -> None:
    with stop_on(signal.SIGTERM, signal.SIGUSR2) as stop:
        stages, work = list(goal.stages(run)), goal.next_work(run)
        for stage in stages[stages.index(work[0]) :] if work else ():
            stage.check(run, False)  # a teacher that is not installed should not wait for the translations
        while work:
            stage, tasks = work
            index = read_index(run) if stage is TRANSLATE else None
            later = sum(index.shards[task].tokens for task in tasks) if index else 0
            if stage.reads_usage:
                save_snapshot(run)
            with stage.worker(run) as worker:
                for number, task in enumerate(tasks, 1):
                    later -= index.shards[task].tokens if index else 0
                    place = Place(gpus=run.site.gpus if stage.starts_engine else 0)
                    attempt = Attempt(run, stage.name, task, place, stop)
                    attempt.check_stop()
                    do_task(attempt, worker, f"{stage.name} {number}/{len(tasks)}", later)
            work = goal.next_work(run)


@contextmanager
def stop_on(*signals: signal.Signals) -> Iterator[threading.Event]:
    """A flag that these signals set. Only the main thread can receive them."""
    stop = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in signals if is_main}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
