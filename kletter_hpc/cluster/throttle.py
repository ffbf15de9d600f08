"""Keeping a stage at `max_parallel` across several arrays, although SLURM throttles each array by itself.

The oldest array gets as much of the limit as it has tasks left, and the next gets the rest. While an array drains,
the follow-up job wakes whenever one of its tasks ends, and hands that place on.
"""

import contextlib

from kletter_hpc.cluster import slurm
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.tickets import Batch

_MOST_DEPENDENCIES = 500


class Throttle:
    def __init__(self, survey: Survey, limit: int | None) -> None:
        self._limit, self._queue = limit, survey.queue
        self._arrays = [
            (array, list(filter(survey.is_active, array.jobs().values()))) for array in survey.active_arrays()
        ]
        self._earlier = len(self._arrays)

    @property
    def jobs(self) -> int:
        """Return the number of tasks that are queued or running."""
        return sum(len(jobs) for _, jobs in self._arrays)

    @property
    def room(self) -> int | None:
        """Return how many tasks of a further array may run at once, or None if there is no limit."""
        return self._limit and max(0, self._limit - self.jobs)

    def add(self, array: Batch) -> None:
        self._arrays.append((array, list(array.jobs().values())))

    def apply(self, may_have_changed: bool) -> None:
        """Give each array that was queued earlier its share of the limit."""
        before = 0
        for array, jobs in self._arrays[: self._earlier] if self._limit or may_have_changed else ():
            share = max(1, self._limit - before) if self._limit else 0  # SLURM takes 0 for no limit.
            if len(array.tasks) > 1:
                with contextlib.suppress(SlurmError):  # It complains of finished tasks, and sets it all the same.
                    slurm.call("scontrol", "update", f"JobId={array.id}", f"ArrayTaskThrottle={share}")
            before += len(jobs)

    def next_change(self, more_to_queue: bool) -> str | None:
        """Return the dependency for the follow-up job: the next event at which a place comes free, or else the end."""
        if not self._arrays:
            return None
        *draining, (_, newest) = self._arrays
        older = [job for _, jobs in draining for job in jobs]
        if self._limit and self.jobs > self._limit and older:
            waiting_for = older  # The newest array is held below the limit until these end.
        elif more_to_queue:
            waiting_for = [*older, *newest]
        else:
            return "afterany:" + ":".join(str(array.id) for array, _ in self._arrays)
        pending = [job for job in waiting_for if job not in self._queue or self._queue[job].state == "PENDING"]
        if self._limit and len(waiting_for) > self._limit and pending:
            return f"after:{pending[-1]}"  # No place comes free before the last of them has started.
        return "?".join(f"afterany:{job}" for job in waiting_for[:_MOST_DEPENDENCIES])
