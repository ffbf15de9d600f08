"""What the commands on a run do, as functions."""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.api.doctor import Finding, examine
from kletter_hpc.api.drive import check_before_queueing, conclude, open_folder, queue
from kletter_hpc.api.dry_run import describe_submission
from kletter_hpc.cluster import submit as slurm_submit
from kletter_hpc.cluster.status import Status, run_status
from kletter_hpc.cluster.submit import Submission
from kletter_hpc.cluster.survey import survey_if_possible
from kletter_hpc.cluster.usage import attempts_usage, save_snapshot
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.config import Config, load_config
from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.config.load import load_any
from kletter_hpc.config.variants import RedoConfig
from kletter_hpc.engines import require_installed
from kletter_hpc.experiments.ablate.resolve import resolve_experiment
from kletter_hpc.experiments.tune.resolve import resolve_variant
from kletter_hpc.inputs.discover import discover
from kletter_hpc.runner.local import run_here
from kletter_hpc.runner.tasks import Goal
from kletter_hpc.runner.verify import Verification, verify_outputs
from kletter_hpc.stages.documents import Document, all_documents, find_documents
from kletter_hpc.stages.prepare.plan import refuse_changed_input
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.stages.run import Frozen
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.usage import Usage, add_up

log = logging.getLogger(__name__)

ConfigLike = Config | str | os.PathLike[str]
"""A config, or the path of its file."""


def run(config: ConfigLike, *, until: str | None = None, shards: int | None = None) -> Status:
    """Do here whatever is not yet done, up to the stage `until`. `shards` takes an evenly spread trial subset."""
    config, goal = load(config), Goal(until, shards)
    if "translate" in goal.names("run") and not RunFolder(config.run_dir).exists:
        require_installed(config.engine.kind)  # before the download of its model
    folder = open_folder(resolve(config))
    run_here(folder, goal)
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
) -> Submission:
    """The same on SLURM; safe to repeat. A dry run queues nothing, and returns its report as `plan`."""
    config, goal = load(config).model_copy(deep=True), Goal(until, shards)
    if max_parallel is not None:
        if max_parallel < 1:
            raise KletterError("max_parallel must be at least 1")
        config.slurm.translate.max_parallel = max_parallel
    folder = RunFolder.of(resolve(config))
    if checks:
        check_before_queueing(folder, goal)
    if dry_run:
        return Submission(plan=describe_submission(folder, goal))
    folder = open_folder(folder.settings)
    submission = queue(folder, goal, wait)
    if wait or not submission.stage:
        conclude(folder)
    return submission


def status(config: ConfigLike) -> Status:
    """How far the run is, what it has cost, and what needs a look. Also takes a run folder."""
    result = run_status(locate(config))
    for folder in _side_runs(config):
        result.notes.append(f"{folder.command} has a folder of its own: `kletter status {folder.path}`")
    return result


def cancel(config: ConfigLike) -> int:
    """Take the jobs of a run, and of its config's trials and redo, out of the queue. Returns their number."""
    return sum(map(slurm_submit.cancel, _all_started(config)))


def verify(config: ConfigLike, *, repair: bool = False) -> Verification:
    """Read the outputs again. With `repair`, damaged shards are withdrawn, for the next run to replace."""
    folder = started(config)
    result = verify_outputs(folder, repair)
    try:
        root, inputs = discover(own := folder.corpus.config if _is_folder(config) else load(config), own.input.paths)
    except KletterError as error:
        log.warning("the input is not compared with what was read: %s", error)
        return result
    try:
        refuse_changed_input(folder.corpus, root, inputs)
    except KletterError as error:
        result.problems.append(str(error))
    return result


def usage(*runs: ConfigLike) -> Usage:
    """The GPU-hours of these runs, each given by its folder, or with its trials and redo by its config."""
    usages = []
    for folder in {folder.path.resolve(): folder for run in runs for folder in _all_started(run)}.values():
        usages += attempts_usage(survey_if_possible(folder)[0])
    return add_up(usages)


def doctor(config: ConfigLike) -> Iterator[Finding]:
    """Download the models, and try all that can be tried from here."""
    own = _load_any(config)
    try:
        folder = RunFolder.of(resolve(own) if isinstance(own, Config) else resolve_experiment(own))
    except KletterError as error:
        yield Finding("error", "config", str(error))
        return
    yield Finding("ok", "config", "its input and its settings fit together")
    yield from (Finding("ok", key, str(model.path)) for key, model in folder.settings.models.items())
    yield from examine(folder, Goal(), thorough=True, on_slurm=own.names_a_cluster)
    if isinstance(own, Config) and own.redo:
        yield from _examine_redo(own, own.redo, folder.frozen)


def _examine_redo(config: Config, redo: RedoConfig, parent: Frozen) -> Iterator[Finding]:
    if isinstance(frozen := resolve_variant(config, redo, parent, {}), str):
        yield Finding("error", "redo", frozen)
        return
    folder = RunFolder.of(frozen.model_copy(update={"prepare_tasks": parent.prepare_tasks}))
    findings = examine(folder, Goal("translate"), thorough=True, on_slurm=frozen.config.names_a_cluster)
    yield from (finding._replace(subject=f"redo: {finding.subject}") for finding in findings)


def show(
    config: ConfigLike, *, id: str | None = None, reason: str | None = None, sample: int = 5, seed: int = 0
) -> list[Document]:
    """Documents of finished shards with their sources: by id, by reject reason or warning, or at random."""
    return find_documents(started(config), id, reason, sample, seed)


def documents(config: ConfigLike, *, sources: bool = False, rejected: bool = False) -> Iterator[Document]:
    """The translated documents of the finished shards in source order, with their scores; or the rejected ones."""
    return all_documents(started(config), sources, rejected)


def report(config: ConfigLike) -> Path:
    """Write the report now, also of an unfinished run, and return its path."""
    from kletter_hpc.stages.release.report import write_report

    folder = started(config)
    if folder.settings.kind not in ("run", "redo"):
        raise folder.wrong_kind()
    if not _is_folder(config):
        folder.frozen.config.report = load(config).report
    save_snapshot(folder)
    return write_report(folder)


def locate(config: ConfigLike) -> RunFolder:
    log_to_stderr()
    if isinstance(config, Config) or not _is_folder(config):
        return RunFolder(_load_any(config).run_dir)
    return RunFolder(Path(config).absolute())


def started(config: ConfigLike) -> RunFolder:
    if not (folder := locate(config)).exists:
        raise KletterError(f"there is no run in {folder.path} yet; `kletter run` or `kletter submit` starts it")
    return folder


def _side_runs(config: ConfigLike) -> list[RunFolder]:
    if _is_folder(config) or not isinstance(own := _load_any(config), Config):
        return []
    return [folder for folder in map(RunFolder, own.side_folders.values()) if folder.exists]


def _all_started(config: ConfigLike) -> list[RunFolder]:
    return [folder for folder in (locate(config), *_side_runs(config)) if folder.exists] or [started(config)]


def load(config: ConfigLike) -> Config:
    log_to_stderr()
    return config if isinstance(config, Config) else load_config(config)


def _load_any(config: ConfigLike) -> Config | AblationConfig:
    log_to_stderr()
    return config if isinstance(config, Config) else load_any(config)


def _is_folder(config: ConfigLike) -> bool:
    return not isinstance(config, Config) and os.path.isdir(config)
