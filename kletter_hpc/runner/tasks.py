"""Doing one attempt at one task."""

import contextlib

from kletter_hpc.common.errors import Interrupted, KletterError, MissingFile, PermanentError, explain
from kletter_hpc.runner.progress import show_progress
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import settle
from kletter_hpc.store.stage import Worker


def do_task(attempt: Attempt, worker: Worker, label: str, later_units: int = 0) -> None:
    """Run one attempt and record how it ended."""
    beat = attempt.beat
    try:
        with attempt.beating(), show_progress(beat, label, later_units):
            try:
                if not attempt.task_committed:
                    attempt.check_stop()
                    worker(attempt)
            except BaseException as error:
                # An error does not count if another attempt has committed, since that removes this one's files. A
                # signal reaches the engine too, so its error may only mean that the task was stopped.
                if not isinstance(error, Exception) or not attempt.task_committed:
                    _record_failure(attempt, error)
                    attempt.check_stop()
                    raise
            winner = settle(attempt.run, attempt.stage, attempt.task).attempt
            beat.outcome = "done" if winner == attempt.id else "superseded"
            beat.progressed = True
    except OSError as error:
        raise KletterError(f"{label} stopped in {attempt.run.path}: {explain(error)}") from None


def _record_failure(attempt: Attempt, error: BaseException) -> None:
    beat, interrupted = attempt.beat, attempt.stopping or isinstance(error, Interrupted | KeyboardInterrupt)
    beat.outcome = "interrupted" if interrupted else "failed"
    beat.error = None if interrupted else explain(error)
    beat.permanent = isinstance(error, PermanentError)
    attempt.discard_drafts()
    if isinstance(error, MissingFile | FileNotFoundError):
        with contextlib.suppress(OSError):  # This mark makes the runner look for every committed file.
            files.replace(attempt.run.stage_file(attempt.stage, "missing"), b"")
