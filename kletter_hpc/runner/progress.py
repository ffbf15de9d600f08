"""Showing a task's progress on stderr: a bar in a terminal, log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kletter_hpc.common.logs import duration
from kletter_hpc.common.parallel import repeating
from kletter_hpc.store.attempts import Heartbeat

log = logging.getLogger(__name__)

_LOG_SECONDS = 30


@contextmanager
def show_progress(beat: Heartbeat, label: str, later_units: int) -> Iterator[None]:
    """Show a task's progress while the block runs.

    `later_units` is the work in the tasks that follow, which counts towards the time left.
    """
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        columns = (
            TextColumn(label, markup=False),
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("", total=None)

            def update() -> None:
                bar.update(
                    task,
                    description=_rates(beat, later_units),
                    total=beat.units or None,
                    completed=beat.units_done,
                )

            with repeating(lambda: 0.5, update):
                yield
    else:
        with repeating(
            lambda: _LOG_SECONDS,
            lambda: log.info(
                "%s: %.0f%%, %s", label, 100 * beat.units_done / max(beat.units, 1), _rates(beat, later_units)
            ),
        ):
            yield
    rates = f", {_rates(beat, None)}" if beat.translated or beat.rejected else ""
    ending = "done" if beat.outcome == "done" else "done by another attempt"
    log.info("%s: %s in %s%s", label, ending, duration(time.time() - beat.place.started), rates)


def _rates(beat: Heartbeat, later_units: int | None) -> str:
    seconds = max(time.time() - (beat.ready or beat.place.started), 1e-3)
    done = beat.new_units if beat.ready else beat.units_done
    parts = []
    if beat.useful_tokens or beat.rejected:
        parts += [f"{beat.translated:,} translated", f"{sum(beat.rejected.values()):,} rejected"]
        parts.append(f"{beat.useful_tokens / seconds:,.0f} tokens/s")
    if done > 0 and later_units is not None:
        parts.append(f"{duration((beat.units - beat.units_done + later_units) * seconds / done)} left")
    return ", ".join(parts) or "starting"
