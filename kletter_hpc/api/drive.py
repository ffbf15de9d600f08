"""Taking a folder of any kind towards a goal, here or on SLURM."""

import logging

from kletter_hpc.api.doctor import examine
from kletter_hpc.cluster.status import Status, run_status
from kletter_hpc.cluster.submit import Submission, advance
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.cluster.wait import wait as wait_for
from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.tasks import Goal
from kletter_hpc.stages.release.records import read_plan
from kletter_hpc.stages.run import Frozen, Settings
from kletter_hpc.stages.translate.identity import settings_of
from kletter_hpc.store import files
from kletter_hpc.store.folder import RunFolder

log = logging.getLogger(__name__)

_HANDFUL = 10


def open_folder(settings: Settings) -> RunFolder:
    run = RunFolder(settings.config.run_dir)
    if not run.exists:
        files.require_links(run.path)
    elif run.settings == settings:
        return run
    elif _translates_otherwise(run.settings, settings) and Survey(run).active_arrays():
        raise KletterError("jobs with other input or translate settings are in the queue; `kletter cancel` them first")
    run.freeze(settings)
    return run


def _translates_otherwise(before: Settings, now: Settings) -> bool:
    return isinstance(before, Frozen) and isinstance(now, Frozen) and settings_of(before) != settings_of(now)


def check_before_queueing(run: RunFolder, goal: Goal) -> None:
    for finding in examine(run, goal, thorough=False):
        if finding.level == "error":
            raise KletterError(f"{finding.subject}: {finding.message}\nNothing was queued.")
        if finding.level == "warning":
            log.warning("%s: %s", finding.subject, finding.message)


def queue(run: RunFolder, goal: Goal, wait: bool) -> Submission:
    submission = advance(run, goal)
    if wait and submission.stage:
        wait_for(run, goal)
    return submission


def conclude(folder: RunFolder) -> Status:
    """Say what became of the rows, and fail if the corpus is not what was asked for."""
    result = run_status(folder)
    documents = result.documents
    ended = documents.translated + documents.rejected
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in result.rejects.items())
    if ended:
        rejected = f"{documents.rejected:,} rejected" + f" ({reasons})" * bool(reasons)
        log.info(
            "%s of %s documents translated, %s; see %s",
            f"{documents.translated:,}",
            f"{documents.total:,}",
            rejected,
            folder.path / "translated",
        )
    if documents.rejected > max(_HANDFUL, folder.config.run.max_reject_share * ended):
        raise KletterError(
            f"{documents.rejected / ended:.1%} of the rows were rejected ({reasons}), more than "
            f"run.max_reject_share allows; they are in {folder.path / 'rejected'}"
        )
    if (folder.path / "report" / "index.html").exists():
        log.info("the report is %s", folder.path / "report" / "index.html")
    if plan := read_plan(folder):
        short = [f"\n  {name}: {split.shortfall}" for name, split in plan.splits.items() if split.misses_its_budget]
        if short and result.complete:  # a trial is short of any real budget
            raise KletterError(
                f"too little passes, and nothing is padded or repeated, so these splits are short:{''.join(short)}"
            )
    return result
