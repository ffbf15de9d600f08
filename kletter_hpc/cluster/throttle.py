"""Keeping a stage at `max_parallel` across several arrays, although SLURM throttles each array by itself.

The oldest array gets as much of the limit as it has tasks left, and the next gets the rest. While an array drains,
the follow-up job wakes whenever one of its tasks ends, and hands that place on.
"""

import contextlib
from itertools import accumulate

from kletter_hpc.cluster import slurm
from kletter_hpc.cluster.slurm import SlurmError
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.tickets import Batch
from kletter_hpc.runner.graph import Work

_MOST_DEPENDENCIES = 500


class Throttle:
    """The limit on a stage's running tasks, and the arrays that share it."""

    def __init__(self, survey: Survey, work: Work, limit: int | None) -> None:
        self._limit, self._queue, self._active = limit, survey.queue, survey.active_arrays()
        # After a purge, arrays of other stages may be running too. They keep their own limit.
        tickets = (each for each in survey.tickets if (each.stage, each.restoring) == (work.stage.name, work.restoring))
        arrays = [array for ticket in tickets for array in ticket.arrays if array in self._active]
        self._arrays = [(array, list(filter(survey.is_active, array.jobs().values()))) for array in arrays]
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
        for (array, _), share in zip(self._arrays[: self._earlier], self._shares(), strict=False):
            if len(array.tasks) > 1 and (self._limit or may_have_changed):
                with contextlib.suppress(SlurmError):  # scontrol complains of finished tasks, but sets the limit.
                    slurm.call("scontrol", "update", f"JobId={array.id}", f"ArrayTaskThrottle={share}")

    def next_change(self, more_to_queue: bool) -> str | None:
        """Return the dependency for the follow-up job: the next event at which a place comes free, or else the end."""
        is_held_back = bool(self._limit and self.jobs > self._limit)
        watched = self._arrays if more_to_queue else self._arrays[:-1] if is_held_back else []
        events = []
        for (_, jobs), share in zip(watched, self._shares(), strict=False):
            pending = [job for job in jobs if job not in self._queue or self._queue[job].state == "PENDING"]
            # An array with more tasks than its share frees no place before the last of them has started.
            events += [f"after:{pending[-1]}"] if pending and len(jobs) > share else [f"afterany:{job}" for job in jobs]
        if events:
            return "?".join(events[:_MOST_DEPENDENCIES])
        arrays = [array for array, _ in self._arrays] or self._active
        return "afterany:" + ":".join(str(array.id) for array in arrays) if arrays else None

    def _shares(self) -> list[int]:
        """Return how many tasks of each array may run. SLURM takes 0 for no limit, so that is never a share."""
        before = accumulate((len(jobs) for _, jobs in self._arrays), initial=0)
        return [max(1, self._limit - jobs) if self._limit else 0 for jobs in before]
