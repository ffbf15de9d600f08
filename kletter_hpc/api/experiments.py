"""The commands tune, redo and ablate as Python functions.

Each works on SLURM if its config has a [slurm] table, unless `slurm` says otherwise. On SLURM it returns None while
jobs are queued, unless `wait` is set. Calling it again is safe, and returns the result once the work is done.
"""

import contextlib
import logging
import os
from collections.abc import Sequence

from pydantic import ValidationError

from kletter_hpc.api.drive import check_before_queueing, conclude, open_folder, queue, read_run, set_budget
from kletter_hpc.api.runs import ConfigLike, load
from kletter_hpc.cluster import script
from kletter_hpc.cluster.status import Status
from kletter_hpc.cluster.survey import survey_if_possible
from kletter_hpc.cluster.usage import attempts_usage, save_snapshot
from kletter_hpc.common.errors import KletterError, MissingFile
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.config import Config
from kletter_hpc.config.ablate import AblationConfig
from kletter_hpc.config.load import load_any
from kletter_hpc.config.slurm import Resources
from kletter_hpc.config.table import describe
from kletter_hpc.config.variants import RedoConfig
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.gather import fetch_tasks, link_splits
from kletter_hpc.experiments.ablate.resolve import resolve_ablation
from kletter_hpc.experiments.ablate.stages import ANNEAL, EVALUATE, RESULTS, TRAIN, trainings
from kletter_hpc.experiments.redo.cascade import CASCADE, Cascade, cascade_config
from kletter_hpc.experiments.redo.folder import RedoFolder, run_or_redo
from kletter_hpc.experiments.redo.parent import catch_up, link_parent, relink_covered, restore_settings
from kletter_hpc.experiments.redo.resolve import (
    describe_redo,
    further_shards,
    named_parent,
    redo_config,
    redo_threshold,
    refuse_other_parent,
    resolve_redo,
    why_not_to_join,
)
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Tuning
from kletter_hpc.experiments.tune.resolve import cost_of, resolve_trials, tune_config
from kletter_hpc.experiments.tune.stages import read_tuning
from kletter_hpc.experiments.tune.trial import forget_failures
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Graph, load_plans
from kletter_hpc.runner.kinds import folder_of
from kletter_hpc.runner.local import run_here
from kletter_hpc.stages.release.results import Results
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.folder import Folder, Settings

log = logging.getLogger(__name__)


def tune(
    config: ConfigLike,
    *,
    only: Sequence[str] = (),
    retry: bool = False,
    slurm: bool | None = None,
    wait: bool = False,
    dry_run: bool = False,
) -> Tuning | None:
    """Try all candidates, or those named in `only`, and write the best one's config. A dry run only logs the cost."""
    loaded = load(config)
    run = _trials(loaded, tune_config(loaded, only), "tune", retry, _on_slurm(loaded, slurm), wait, dry_run)
    return read_tuning(run) if run else None


def redo(
    config: ConfigLike,
    *,
    dir: str | None = None,
    min_score: float | None = None,
    share: float | None = None,
    recipes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    new_wins: bool = False,
    until: str | None = None,
    slurm: bool | None = None,
    wait: bool = False,
    dry_run: bool = False,
) -> Status | None:
    """Translate some documents of a run's finished shards again, into a new run folder.

    The arguments up to `new_wins` replace the keys of [redo] with those names.
    """
    keys: dict[str, object] = {"dir": dir and os.path.abspath(dir), "recipes": recipes, "warnings": warnings}
    keys = {key: value for key, value in (keys | {"new_wins": new_wins}).items() if value}
    if min_score is not None or share is not None:
        keys |= {"min_score": min_score, "share": share}
    given, goal = _with_redo(load(config), keys), Goal(until)
    new_config, slurm = redo_config(given), _on_slurm(given, slurm)
    named, linked = named_parent(new_config), run_or_redo(new_config.run_dir / "parent")
    restore_settings(RedoFolder(new_config.run_dir))
    joins = linked.exists and named.exists and _renew_links(RedoFolder(new_config.run_dir), named, dry_run)
    parent = read_run((named if not linked.exists or (joins and dry_run) else linked).path)
    below = redo_threshold(new_config, parent)
    log.info("%s", describe_redo(new_config, parent, below))
    if dry_run:
        return None
    run = _open(resolve_redo(new_config, parent, below), goal, slurm)
    if not linked.exists:
        link_parent(RedoFolder(run.path), parent, attempts_usage(survey_if_possible(parent)[0]))
    run = RedoFolder(run.path)
    return conclude(run) if _drive(run, goal, slurm, wait, given) else None


def _renew_links(run: RedoFolder, named: RunFolder, dry_run: bool) -> bool:
    """Refuse a parent that has changed, and get back from it the links that a purge has removed.

    Return whether further shards of the parent join the redo.
    """
    try:
        load_plans(named)
    except KletterError:
        return False  # The original has lost files itself. The redo's links may well be whole.
    Graph(run.parent)
    refuse_other_parent(run.parent, named)
    further = further_shards(run.parent, named)
    if further and not run.exists:
        return False  # The lost settings can be derived only from the view that they were made for.
    if further and (obstacle := why_not_to_join(run, named)):
        log.warning(
            "%s has finished %d more shards. They stay out of this redo, since %s", named.path, further, obstacle
        )
        with contextlib.suppress(MissingFile):
            relink_covered(run, named)
        return False
    if further:
        log.info("%s has finished %d more shards, which join this redo", named.path, further)
    if not dry_run:
        if further:
            catch_up(run, named, attempts_usage(survey_if_possible(named)[0]))
        with contextlib.suppress(MissingFile):
            link_parent(run, named, [])
    return further > 0


def redo_trial(
    config: ConfigLike, *, retry: bool = False, slurm: bool | None = None, wait: bool = False, dry_run: bool = False
) -> Cascade | None:
    """Translate one sample with both models, and return the teacher score and GPU-hours for each share redone."""
    loaded = load(config)
    run = _trials(loaded, cascade_config(loaded), "cascade", retry, _on_slurm(loaded, slurm), wait, dry_run)
    return CASCADE.result(run) if run else None


def ablate(
    config: AblationConfig | str | os.PathLike[str],
    *,
    until: str | None = None,
    slurm: bool | None = None,
    wait: bool = False,
) -> Results | None:
    """Train a model on each arm (a corpus to compare), evaluate the models, and return the comparison."""
    log_to_stderr()
    if not isinstance(loaded := config if isinstance(config, AblationConfig) else load_any(config), AblationConfig):
        raise KletterError(f"{config} has no [arms]; `kletter init ablate` writes the config of an ablation")
    goal, slurm = Goal(until), _on_slurm(loaded, slurm)
    run = AblationFolder(_open(resolve_ablation(loaded, read_run), goal, slurm).path)
    link_splits(run)
    _fetch_tasks(run, slurm)
    load_plans(run)
    left = sum(len(stage.planned(run)) - len(stage.results(run)) for stage in (TRAIN, ANNEAL))
    log.info("%d of %d trainings are still to do", left, len(trainings(run)))
    if not _drive(run, goal, slurm, wait, None) or not RESULTS.is_complete(run):
        return None
    log.info("the results are in %s and %s", run.path / "results.json", run.path / "report" / "index.html")
    return RESULTS.result(run)


def _fetch_tasks(run: AblationFolder, slurm: bool) -> None:
    resources = script.resources(run.config, EVALUATE.needs) if slurm else Resources()
    if not slurm:
        EVALUATE.check(run, False)
    if resources.in_srun_container:
        log.warning("the benchmarks' data cannot be fetched for a container that srun starts; see that HF_HOME has it")
    else:
        fetch_tasks(run, script.interpreter(run.config, resources), resources.setup or [])


def _with_redo(config: Config, keys: dict[str, object]) -> Config:
    """Return the config with these keys written into its [redo] table."""
    table = config.redo.model_dump() if config.redo else {}
    try:
        redo = RedoConfig.model_validate(table | keys)
    except ValidationError as error:
        raise KletterError(f"redo: {describe(error)}") from None
    return config.model_copy(update={"redo": redo})


def _trials(
    given: Config, config: Config, kind: str, retry: bool, slurm: bool, wait: bool, dry_run: bool
) -> TrialFolder | None:
    """Run the trials that `config` derives from the `given` one, and return their folder once they are done."""
    log.info("%s", cost_of(config))
    if dry_run:
        return None
    run = _open(resolve_trials(config, kind), Goal(), slurm)
    assert isinstance(run, TrialFolder)
    if retry:
        forget_failures(load_plans(run))
    return run if _drive(run, Goal(), slurm, wait, given) else None


def _on_slurm(config: Config | AblationConfig, slurm: bool | None) -> bool:
    for_redo = isinstance(config, Config) and config.redo and config.redo.slurm
    return config.names_a_cluster or bool(for_redo) if slurm is None else slurm


def _open(settings: Settings, goal: Goal, slurm: bool) -> Folder:
    if slurm:
        check_before_queueing(folder_of(settings), goal)
    return open_folder(settings)


def _drive(run: Folder, goal: Goal, slurm: bool, wait: bool, given: Config | None) -> bool:
    """Work towards the goal, on this machine or on SLURM, and return whether it is reached."""
    set_budget(run, given, slurm)
    if not slurm:
        run_here(run, goal, save_snapshot)
    elif queue(run, goal, wait).stage and not wait:
        log.info("`kletter status %s` shows the progress; repeat this command later to get the result", run.path)
        return False
    load_plans(run)
    return True
