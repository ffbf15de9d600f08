"""The stages and their order, and doing one task of one."""

from collections.abc import Iterator
from dataclasses import dataclass

from kletter_hpc.common.errors import Interrupted, KletterError, PermanentError, explain
from kletter_hpc.common.parallel import spread
from kletter_hpc.experiments.ablate.stages import ANNEAL, EVALUATE, RESULTS, TOKENIZE, TRAIN
from kletter_hpc.experiments.redo.stages import CASCADE, MERGE, PICK
from kletter_hpc.experiments.tune.stages import CHOOSE, JUDGE, SAMPLE, TRIAL
from kletter_hpc.runner.progress import show_progress
from kletter_hpc.stages.prepare.index import INDEX
from kletter_hpc.stages.prepare.prepare import PREPARE
from kletter_hpc.stages.quality.pilot import PILOT
from kletter_hpc.stages.quality.stages import PROXY, SCORE
from kletter_hpc.stages.release.stages import PAGE, PLAN, REPORT, SELECT, SHUFFLE, TALLY, TOPICS, reopen_report
from kletter_hpc.stages.translate.worker import TRANSLATE
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import settle, withdraw
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, Worker

_AFTER_TRANSLATING = (PILOT, PROXY, SCORE, TALLY, PLAN, SHUFFLE, SELECT, TOPICS, REPORT)
_TRIALS = (PREPARE, INDEX, SAMPLE, TRIAL, JUDGE)
_PIPELINES = {
    "run": (PREPARE, INDEX, TRANSLATE, *_AFTER_TRANSLATING),
    "redo": (PICK, INDEX, TRANSLATE, MERGE, *_AFTER_TRANSLATING),
    "tune": (*_TRIALS, CHOOSE),
    "cascade": (*_TRIALS, CASCADE),
    "ablate": (TOKENIZE, TRAIN, ANNEAL, EVALUATE, RESULTS, PAGE),
}


def stages_of(kind: str) -> dict[str, Stage]:
    return {stage.name: stage for stage in _PIPELINES[kind]}


@dataclass(frozen=True)
class Goal:
    """How much of a run is asked for."""

    until: str | None = None
    shards: int | None = None

    def __post_init__(self) -> None:
        if self.shards is not None and self.shards < 1:
            raise KletterError("the number of shards must be at least 1")

    def names(self, kind: str) -> list[str]:
        """Of the stages up to `until`, also those that a config may lack."""
        names = list(stages_of(kind))
        if self.until is not None and self.until not in names:
            raise KletterError(f"there is no stage '{self.until}'; the stages are {', '.join(names)}")
        return names[: names.index(self.until) + 1] if self.until else names

    def stages(self, run: RunFolder) -> Iterator[Stage]:
        for stage in map(stages_of(run.settings.kind).__getitem__, self.names(run.settings.kind)):
            if stage.table is None or getattr(run.site, stage.table):
                yield stage
            elif stage.name == self.until:
                raise KletterError(f"this run has no stage {stage.name}, since its config has no [{stage.table}]")

    def tasks(self, run: RunFolder, stage: Stage) -> list[str]:
        tasks = stage.tasks(run)
        return spread(tasks, self.shards) if stage is TRANSLATE and self.shards else tasks

    def next_work(self, run: RunFolder) -> tuple[Stage, list[str]] | None:
        """The first incomplete stage and its unfinished tasks."""
        _withdraw_outdated(run)
        for stage in self.stages(run):
            committed, planned = run.committed(stage.name), set(stage.tasks(run))
            for task in committed & planned:
                settle(run, stage.name, task)  # an attempt can be killed between its commit and its links
            if unfinished := [task for task in self.tasks(run, stage) if task not in committed]:
                return stage, unfinished
        return None


def _withdraw_outdated(run: RunFolder) -> None:
    """Of every stage, however little is asked for, so that no old score or split stands under a final name."""
    for stage in Goal().stages(run):
        present = {name.removesuffix(".json") for name in files.names(run.work(stage.name))}
        for task in present - set(stage.tasks(run)) if present and not stage.keeps_outdated else ():
            withdraw(run, stage.name, task)
        if stage is REPORT:
            reopen_report(run)
        elif stage.writes and not (run.path / stage.writes).exists():
            for task in run.committed(stage.name):
                withdraw(run, stage.name, task)


def do_task(attempt: Attempt, worker: Worker, label: str, later_units: int = 0) -> None:
    """Run one attempt and record how it ended."""
    beat = attempt.beat
    try:
        with attempt.beating(), show_progress(beat, label, later_units):
            try:
                if not attempt.task_committed:
                    worker(attempt)
            except BaseException as error:
                # The winner of a race removes the loser's files, and a signal reaches the engine too.
                if not isinstance(error, Exception) or not attempt.task_committed:
                    interrupted = attempt.stopping or isinstance(error, Interrupted | KeyboardInterrupt)
                    beat.outcome = "interrupted" if interrupted else "failed"
                    beat.error = None if interrupted else explain(error)
                    beat.hopeless = isinstance(error, PermanentError)
                    attempt.discard_drafts()
                    attempt.check_stop()
                    raise
            winner = settle(attempt.run, attempt.stage, attempt.task).attempt
            beat.outcome = "done" if winner == attempt.id else "superseded"
    except OSError as error:
        raise KletterError(f"{label} stopped in {attempt.run.path}: {explain(error)}") from None
