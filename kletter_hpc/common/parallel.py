"""Helpers for threads and pools. Work streams through them, so memory use does not grow with the amount of work."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager


def cores() -> int:
    """Return the number of cores that this task may use, even where SLURM does not bind it to them."""
    return min(len(os.sched_getaffinity(0)), int(os.environ.get("SLURM_CPUS_PER_TASK", 1 << 20)))


def batched[T](items: Iterable[T], size_of: Callable[[T], int], size: int) -> Iterator[list[T]]:
    """Yield the items in batches, ending each batch once the sizes of its items add up to `size`."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size_of(item)
        if total >= size:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """Return up to `count` evenly spaced items. Corpora are often ordered by topic, so the first ones would mislead."""
    count = min(count, len(items))
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]


def ordered_map[T, R](pool: Executor, function: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """Yield the results of `function` in the order of the items, submitting at most `ahead` items in advance."""
    pending: deque[Future[R]] = deque()
    for item in items:
        pending.append(pool.submit(function, item))
        if len(pending) > ahead:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()


@contextmanager
def repeating(pause: Callable[[], float], action: Callable[[], None]) -> Iterator[None]:
    """Call `action` in a thread, after each pause, until the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(pause()):
            action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def forked_pool() -> ProcessPoolExecutor:
    """Return a pool of forked processes, which share what this process has loaded and end when it ends."""
    return ProcessPoolExecutor(cores(), multiprocessing.get_context("fork"), _end_with_parent)


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
