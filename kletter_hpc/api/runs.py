"""The commands that work on a run, as Python functions."""

import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from kletter_hpc.api.bill import Bill, make_bill
from kletter_hpc.api.doctor import Finding, examine
from kletter_hpc.api.drive import check_before_queueing, conclude, open_folder, queue, read_run, set_budget
from kletter_hpc.api.dry_run import batch_scripts
from kletter_hpc.cluster import script
from kletter_hpc.cluster import submit as slurm_submit
from kletter_hpc.cluster.status import Status, run_status
from kletter_hpc.cluster.submit import Submission
from kletter_hpc.cluster.survey import survey_if_possible
from kletter_hpc.cluster.usage import attempts_usage, save_snapshot
from kletter_hpc.cluster.verify import check_on_slurm
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.config import Config, load_config
from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.config.load import load_any
from kletter_hpc.config.variants import RedoConfig
from kletter_hpc.engines import require_installed
from kletter_hpc.experiments.ablate.resolve import resolve_ablation
from kletter_hpc.experiments.tune.resolve import resolve_variant
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.kinds import folder_at, folder_of
from kletter_hpc.runner.local import run_here
from kletter_hpc.runner.upkeep import upgrade
from kletter_hpc.runner.verify import Verification, check_here, verify_folder
from kletter_hpc.stages.documents import Document, all_documents, find_documents
from kletter_hpc.stages.prepare.changes import find_input, refuse_changed_input
from kletter_hpc.stages.prepare.shards import find_index, index_path
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.store import files
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record
from kletter_hpc.store.usage import Usage, add_up

log = logging.getLogger(__name__)

ConfigLike = Config | str | os.PathLike[str]
"""A config, or the path of its file."""


def run(
    config: ConfigLike, *, until: str | None = None, shards: int | None = None, accept_changes: bool = False
) -> Status:
    """Do all unfinished work on this machine, up to the stage `until`, and return the run's status.

    `shards` limits the run to a trial on that many shards, spread evenly over the corpus. With `accept_changes`, a run
    that has begun takes in new input files, or goes on with another prompt, model or sampling.
    """
    config, goal = load(config), Goal(until, shards)
    if TRANSLATE.name in goal.names("run") and not RunFolder(config.run_dir).exists:
        require_installed(config.engine)  # This should fail before its model is downloaded.
    folder = open_folder(resolve(config, accept_changes=accept_changes))
    set_budget(folder, config, on_slurm=False)
    run_here(folder, goal, save_snapshot)
    return conclude(folder)


def submit(
    config: ConfigLike,
    *,
    until: str | None = None,
    shards: int | None = None,
    wait: bool = False,
    dry_run: bool = False,
    max_parallel: int | None = None,
    checks: bool = True,
    accept_changes: bool = False,
    scripts: bool = False,
) -> Submission:
    """Queue all unfinished work on SLURM, up to the stage `until`. It is safe to call this again.

    `shards` and `accept_changes` are as in `run`. A dry run queues nothing, and returns the bill as `plan`, followed by
    the batch scripts if `scripts` is set.
    """
    config, goal = load(config).model_copy(deep=True), Goal(until, shards)
    chosen = _choose_throttle(config, max_parallel)
    if scripts and not dry_run:
        raise KletterError("--scripts shows the batch scripts of a dry run; add --dry-run")
    folder = RunFolder.of(resolve(config, accept_changes=accept_changes))
    if checks:
        check_before_queueing(folder, goal)
    if dry_run:
        bill = make_bill(folder, goal)
        return Submission(plan=f"{bill}\n\n{batch_scripts(folder, goal, bill.shards_left)}" if scripts else str(bill))
    opened = open_folder(folder.settings)
    files.replace(opened.path / "jobs" / "throttle", chosen.encode())
    set_budget(opened, config, on_slurm=True)
    submission = queue(opened, goal, wait)
    if wait or not submission.stage:
        conclude(opened)
    return submission


def estimate(config: ConfigLike, *, shards: int | None = None, accept_changes: bool = False) -> Bill:
    """Return what the run would still translate and what that would cost, without changing anything."""
    return make_bill(RunFolder.of(resolve(load(config), accept_changes=accept_changes)), Goal(shards=shards))


class _ChosenThrottle(Record):
    """The `max_parallel` given to `submit`. It holds until another one is given, or the config's value changes."""

    configured: int | None
    asked: int | None


def _choose_throttle(config: Config, asked: int | None) -> _ChosenThrottle:
    """Put the `max_parallel` of this or an earlier submit into the config, and return the record to store."""
    if asked is not None and asked < 1:
        raise KletterError("max_parallel must be at least 1")
    chosen = _ChosenThrottle(configured=script.resources(config, TRANSLATE.needs).max_parallel, asked=asked)
    before = _ChosenThrottle.read_if_whole(config.run_dir / "jobs" / "throttle")
    if asked is None and before and before.asked:
        if before.configured == chosen.configured:
            chosen.asked = before.asked
            log.info("the limit stays at %d tasks at once, as --max-parallel has set it", before.asked)
        else:
            log.info("the config's changed max_parallel replaces the %d of --max-parallel", before.asked)
    config.slurm.translate.max_parallel = chosen.asked or config.slurm.translate.max_parallel
    return chosen


def status(config: ConfigLike) -> Status:
    """Return the run's progress, cost and problems. `config` may also be a run folder."""
    result = run_status(locate(config))
    for folder in _side_runs(config):
        result.notes.append(f"{folder.command} has a folder of its own: `kletter status {folder.path}`")
    return result


def cancel(config: ConfigLike) -> int:
    """Cancel the jobs of a run, and of its config's trials and redo. Return how many there were."""
    return sum(map(slurm_submit.cancel, _all_started(config)))


def verify(config: ConfigLike, *, repair: bool = False, slurm: bool = False) -> Verification:
    """Check every committed file by reading it again, on all cores or, with `slurm`, in a job array.

    With `repair`, lost files are linked or rebuilt without the engine, and damaged ones are set aside.
    """
    folder = locate(config)
    if repair and not folder.exists and not _is_folder(config) and run_status(folder).problems:
        open_folder(resolve(load(config), adopt=True))
    folder = started(config)
    if repair:
        upgrade(folder)
        if isinstance(folder, RunFolder):
            identity.restore(folder)
    result = verify_folder(folder, repair=repair, check=partial(check_on_slurm, folder) if slurm else check_here)
    if not isinstance(folder, RunFolder) or folder.settings.kind not in ("run", "redo"):
        return result
    corpus = folder.corpus
    if index := find_index(corpus):
        result.rows, result.skipped = index.rows, sum(index.skipped.values())
        if not index_path(corpus, -1).exists() and not result.problems:
            result.unfinished.append("the new input")
    elif not result.problems:
        raise KletterError(f"{folder.path} has no shards yet; `kletter run` or `kletter submit` makes them")
    try:
        root, inputs = find_input(corpus, corpus.config if _is_folder(config) else load(config))
    except KletterError as error:
        log.warning("the input is not compared with what was read: %s", error)
        return result
    try:
        # New input is the business of a redo's parent.
        refuse_changed_input(corpus, root, inputs, translating=True, accept_changes=folder.settings.kind == "redo")
    except KletterError as error:
        result.problems.append(str(error))
    return result


def usage(*runs: ConfigLike) -> Usage:
    """Return the GPU-hours of these runs. A folder counts alone, and a config includes its trials and its redo."""
    usages = []
    for folder in {folder.path.resolve(): folder for run in runs for folder in _all_started(run)}.values():
        usages += attempts_usage(survey_if_possible(folder)[0])
    return add_up(usages)


def doctor(config: ConfigLike) -> Iterator[Finding]:
    """Download the models, check all that can be checked from this machine, and yield the findings."""
    loaded = _load_any(config)
    try:
        folder = folder_of(resolve(loaded) if isinstance(loaded, Config) else resolve_ablation(loaded, read_run))
    except KletterError as error:
        yield Finding("error", "config", str(error))
        return
    yield Finding("ok", "config", "its input and its settings fit together")
    yield from (Finding("ok", key, str(model.path)) for key, model in folder.settings.models.items())
    yield from examine(folder, Goal(), thorough=True, on_slurm=loaded.names_a_cluster)
    if isinstance(loaded, Config) and loaded.redo and isinstance(folder, RunFolder):
        yield from _examine_redo(loaded, loaded.redo, folder.settings)


def _examine_redo(config: Config, redo: RedoConfig, parent: RunSettings) -> Iterator[Finding]:
    if isinstance(settings := resolve_variant(config, redo, parent, {}), str):
        yield Finding("error", "redo", settings)
        return
    folder = RunFolder.of(
        settings.model_copy(update={key: getattr(parent, key) for key in ("prepare_tasks", "instalments")})
    )
    findings = examine(folder, Goal(TRANSLATE.name), thorough=True, on_slurm=settings.config.names_a_cluster)
    yield from (finding._replace(subject=f"redo: {finding.subject}") for finding in findings)


def show(
    config: ConfigLike, *, id: str | None = None, reason: str | None = None, sample: int = 5, seed: int = 0
) -> list[Document]:
    """Return finished documents with their sources, picked by id, by reject reason or warning, or at random."""
    return find_documents(_with_results(config), id, reason, sample, seed)


def documents(config: ConfigLike, *, sources: bool = False, rejected: bool = False) -> Iterator[Document]:
    """Yield the translated documents of the finished shards in source order, with their scores.

    `sources` adds each document's source text, and `rejected` yields the rejected documents instead.
    """
    return all_documents(_with_results(config), sources, rejected)


def report(config: ConfigLike) -> Path:
    """Write the report now, even if the run is unfinished, and return its path."""
    from kletter_hpc.stages.release.report import write_report

    folder = _with_results(config)
    if not _is_folder(config):
        folder.settings.config.report = load(config).report
    save_snapshot(folder)
    return write_report(folder)


def _with_results(config: ConfigLike) -> RunFolder:
    return read_run(started(config).path)


def locate(config: ConfigLike) -> Folder:
    """Return the folder that a config or a path names, whether or not it exists."""
    log_to_stderr()
    if isinstance(config, Config) or not _is_folder(config):
        return folder_at(_load_any(config).run_dir)
    return folder_at(Path(config).absolute())


def started(config: ConfigLike) -> Folder:
    """Return the folder that a config or a path names, and raise an error if it holds no run."""
    if not (folder := locate(config)).exists:
        if problems := run_status(folder).problems:
            raise KletterError(f"{folder.path}: {problems[0].cause}")
        raise KletterError(f"there is no run in {folder.path} yet; `kletter run` or `kletter submit` starts it")
    return folder


def _side_runs(config: ConfigLike) -> list[Folder]:
    """Return the existing folders of the config's trials and redo."""
    if _is_folder(config) or not isinstance(loaded := _load_any(config), Config):
        return []
    return [folder for folder in map(folder_at, loaded.side_folders.values()) if folder.exists]


def _all_started(config: ConfigLike) -> list[Folder]:
    return [folder for folder in (locate(config), *_side_runs(config)) if folder.exists] or [started(config)]


def load(config: ConfigLike) -> Config:
    """Return the config, reading it from its file if needed, and set up logging."""
    log_to_stderr()
    return config if isinstance(config, Config) else load_config(config)


def _load_any(config: ConfigLike) -> Config | AblationConfig:
    log_to_stderr()
    return config if isinstance(config, Config) else load_any(config)


def _is_folder(config: ConfigLike) -> bool:
    return not isinstance(config, Config) and os.path.isdir(config)
