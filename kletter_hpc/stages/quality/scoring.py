"""Having the teacher score documents inside a task, so that an interruption loses only the work in flight."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import chain

from kletter_hpc.common.errors import KletterError
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import Chunks
from kletter_hpc.store import journal
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.teachers import start_teacher
from kletter_hpc.teachers.base import Pairs, Score, Teacher

_SAVE_SECONDS = 0.5

TeacherFor = Callable[[Attempt], Teacher]
"""A function that returns the teacher for an attempt, and starts it when it is first needed."""


@contextmanager
def lazy_teacher(run: RunFolder) -> Iterator[TeacherFor]:
    """Yield the means to get the run's teacher. Once started, it serves all tasks of this process."""
    setup = run.settings.teacher_setup
    with ExitStack() as stack:
        started = cache(lambda: stack.enter_context(closing(start_teacher(setup))))

        def teacher_for(attempt: Attempt) -> Teacher:
            teacher, place = started(), attempt.beat.place
            # A judge's engine does not run on this process's torch, and may be an endpoint.
            if place.gpus and not teacher.gpus and not setup.config.engine:
                raise KletterError(
                    f"this job holds {place.gpus} GPUs on {place.node}, but torch in {setup.python} finds none. "
                    "Check the driver and torch's build, or set slurm.pilot.gpus_per_node = 0 to score on CPUs"
                )
            attempt.beat.ready, place.gpus = time.time(), max(place.gpus, teacher.gpus)
            return teacher

        yield teacher_for


def chunk_pairs(source: str, text: str, chunks: Chunks) -> Pairs:
    return [(source[a:b], text[c:d]) for a, b, c, d in chunks]


def score_and_save[K: tuple[object, ...]](
    attempt: Attempt, teacher_for: TeacherFor, documents: Iterable[tuple[K, Pairs]]
) -> Iterator[tuple[K, Score | None]]:
    """Yield each document's key with its score, and append both to the attempt's journal as one flat list."""
    documents, beat = iter(documents), attempt.beat
    if (first := next(documents, None)) is None:
        return
    keys: deque[K] = deque()

    def texts() -> Iterator[Pairs]:
        for key, pairs in chain([first], documents):
            keys.append(key)
            yield pairs

    teacher, unsaved, saved_at = teacher_for(attempt), 0, time.monotonic()
    with closing(journal.JournalWriter(attempt.folder / "journal")) as writer:

        def save() -> None:
            writer.flush()
            beat.new_units, beat.units_done = beat.new_units + unsaved, beat.units_done + unsaved
            beat.progressed |= unsaved > 0

        try:
            for score in teacher.score(texts()):
                writer.append([*(key := keys.popleft()), *(score or (None, None))])
                unsaved += 1
                yield key, score
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    save()
                    unsaved, saved_at = 0, time.monotonic()
                    attempt.check_stop()
        finally:
            save()
