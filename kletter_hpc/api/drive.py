"""Opening a folder of any kind and working towards a goal in it, on this machine or on SLURM."""

import logging
from pathlib import Path

from kletter_hpc.api.doctor import examine
from kletter_hpc.cluster.shared_limit import share_limit
from kletter_hpc.cluster.spending import renew_budget
from kletter_hpc.cluster.status import Status, run_status
from kletter_hpc.cluster.submit import Submission, advance
from kletter_hpc.cluster.survey import Survey, survey_if_possible
from kletter_hpc.cluster.wait import wait as wait_for
from kletter_hpc.common.errors import KletterError
from kletter_hpc.config import Config
from kletter_hpc.experiments.redo.folder import run_or_redo
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import load_plans
from kletter_hpc.runner.kinds import folder_of
from kletter_hpc.runner.upkeep import upgrade
from kletter_hpc.stages.release.stages import read_plan
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.identity import settings_of
from kletter_hpc.store import files
from kletter_hpc.store.budget import remove_budget
from kletter_hpc.store.folder import Folder, Settings

log = logging.getLogger(__name__)


def open_folder(settings: Settings) -> Folder:
    """Create the folder or freeze new settings in it, unless queued jobs depend on the old ones."""
    run = type(folder_of(settings))(settings.config.run_dir)
    files.require_links(run.path)
    if run.exists:
        upgrade(run)
        if _changes_translation(run.settings, settings) and Survey(run).active_arrays():
            raise KletterError(
                "jobs with other input or translate settings are in the queue; `kletter cancel` them first"
            )
    if isinstance(run, RunFolder) and isinstance(settings, RunSettings) and settings.kind in ("run", "redo"):
        if settings.kind == "run":
            identity.accept(run, settings)
        if len(settings.instalments) > 1 or settings.has_changed_tokenizer or run.grown_settings_path.exists():
            files.replace(run.grown_settings_path, settings.encode())
    if not run.exists or run.settings != settings:
        run.freeze(settings)
    if isinstance(run, RunFolder):
        identity.restore(run)
    return run


def _changes_translation(before: Settings, now: Settings) -> bool:
    """Return whether jobs with the old settings would do wrong. They do not if the run only takes in more."""
    if not (isinstance(before, RunSettings) and isinstance(now, RunSettings)):
        return False
    return settings_of(before) != settings_of(now) or before.instalments != now.instalments[: len(before.instalments)]


def set_budget(run: Folder, config: Config | None, on_slurm: bool) -> None:
    """Store what is left of run.max_gpu_hours, which the folders of one config share."""
    if run.config.run.max_gpu_hours is None:
        remove_budget(run)
        return
    renew_budget(survey_if_possible(run)[0], on_slurm, share_limit(run, config) if config else None)


def check_before_queueing(run: Folder, goal: Goal) -> None:
    """Run the quick checks of `kletter doctor`. Log their warnings, and raise at the first error."""
    for finding in examine(run, goal, thorough=False):
        if finding.level == "error":
            raise KletterError(f"{finding.subject}: {finding.message}\nNothing was queued.")
        if finding.level == "warning":
            log.warning("%s: %s", finding.subject, finding.message)


def queue(run: Folder, goal: Goal, wait: bool) -> Submission:
    """Queue the next tasks on SLURM. With `wait`, return only when the goal is reached."""
    submission = advance(run, goal)
    if wait and submission.stage:
        wait_for(run, goal)
    return submission


def conclude(run: Folder) -> Status:
    """Log what became of the rows and return the status. Raise an error if a split falls short of its budget."""
    status = run_status(run)
    documents, reasons = status.documents, ", ".join(f"{count:,} {reason}" for reason, count in status.rejects.items())
    if documents.translated + documents.rejected:
        rejected = f"{documents.rejected:,} rejected" + (f" ({reasons})" if reasons else "")
        translated = f"{documents.translated:,} of {documents.total:,} documents translated"
        skipped = f", {documents.skipped:,} skipped" if documents.skipped else ""
        log.info("%s, %s%s; see %s", translated, rejected, skipped, run.path / "translated")
    for outlier in status.outliers[:5]:
        log.warning("%s", outlier)
    if (report := run.path / "report" / "index.html").exists():
        log.info("the report is %s", report)
    # Only a complete run is checked, since a trial on a few shards falls short of any real budget.
    if status.complete and isinstance(run, RunFolder) and (plan := read_plan(run)):
        short = [f"\n  {name}: {split.shortfall}" for name, split in plan.splits.items() if split.misses_its_budget]
        if short:
            raise KletterError(
                "too little passes the filters, and nothing is padded or repeated, so these splits are short of "
                f"their budgets:{''.join(short)}"
            )
    return status


def read_run(path: Path) -> RunFolder:
    """Return the run or redo in a folder, with its plans if it exists."""
    run = run_or_redo(path)
    return load_plans(run) if run.exists else run
