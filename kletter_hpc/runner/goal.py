"""The goal, which says how much of a run the user has asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.kinds import KINDS, kind_of
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.stage import Stage


@dataclass(frozen=True)
class Goal:
    """The last stage to do and the number of shards to translate. None stands for all of them."""

    until: str | None = None
    shards: int | None = None

    def __post_init__(self) -> None:
        if self.shards is not None and self.shards < 1:
            raise KletterError("the number of shards must be at least 1")

    def names(self, kind: str) -> list[str]:
        """Return the names of the stages up to `until`, including those that a config may lack."""
        names = list(KINDS[kind].stages)
        if self.until is not None and self.until not in names:
            raise KletterError(f"there is no stage '{self.until}'; the stages are {', '.join(names)}")
        return names[: names.index(self.until) + 1] if self.until else names

    def stages(self, run: Folder) -> list[Stage[Any]]:
        """Return the stages up to `until` that this run has."""
        stages = [kind_of(run).stages[name] for name in self.names(run.settings.kind)]
        if (last := stages[-1]).table and not last.is_in(run):
            raise KletterError(f"this run has no stage {last.name}, since its config has no [{last.table}]")
        return [stage for stage in stages if stage.is_in(run)]

    def tasks(self, stage: Stage[Any], tasks: list[str], done: Collection[str]) -> list[str]:
        """Return those of a stage's tasks that are asked for, in the order in which they are to start.

        Shards start in one fixed order, and finished ones count towards a trial, so a larger trial pays only for the
        difference.
        """
        if not stage.useful_tokens:
            return tasks
        ordered = sorted(spread_order(tasks), key=lambda task: task not in done)
        return ordered[: self.shards and max(self.shards, len(done))]


def spread_order(tasks: list[str]) -> list[str]:
    """Order the tasks so that any first few lie all over the corpus, which is often sorted by topic."""
    bits = len(tasks).bit_length() + 1
    # Counting with reversed bits halves the largest gap at each step. The quarters come first, and then the middle.
    numbers = (2, 3, 1, *range(4, 1 << bits), 0)
    places = (int(f"{number:0{bits}b}"[::-1], 2) * len(tasks) >> bits for number in numbers)
    return [tasks[place] for place in dict.fromkeys(places)] if tasks else []
