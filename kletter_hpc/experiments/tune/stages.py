"""The stages of a folder of trials, which follow prepare and index, and reading their results."""

from pathlib import Path

from kletter_hpc.config import Config
from kletter_hpc.engines import require_installed
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Scores, Trial, Tuning, read_rows
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.stages import INDEX, PREPARE
from kletter_hpc.stages.quality.stages import PILOT, teacher_identity
from kletter_hpc.stages.translate.identity import settings_of
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import Needs, Stage, Task, for_each_task

TUNED_CONFIG = "tuned.toml"


def _check_engines(run: TrialFolder, _thorough: bool) -> list[str]:
    for candidate in run.settings.runnable.values():
        require_installed(candidate.config.engine)
    return []


def _trial_resources(config: Config) -> dict[str, int]:
    # Remote candidates run one at a time, since they would otherwise share their endpoint.
    return {"gpus_per_node": config.trial_gpus} | ({"max_parallel": 1} if config.engine.is_remote else {})


def _choose_settings(run: TrialFolder) -> object:
    failures = {name: cause for name, cause in run.settings.candidates.items() if isinstance(cause, str)}
    return failures, run.config.tables(), run.settings.corpus_scale, run.config.tune and run.config.tune.margin


SAMPLE = Stage(
    "sample",
    for_each_task("experiments.tune.sample:draw_sample"),
    Needs(("prepare",)),
    Manifest,
    reads=(PREPARE, INDEX),
    settings=lambda run: run.config.tune.tokens,
    keeps_outdated=True,
)
TRIAL = Stage(
    "trial",
    for_each_task("experiments.tune.trial:try_candidate"),
    Needs(("translate",), gpus=True, overrides=_trial_resources),
    Trial,
    reads=(SAMPLE,),
    settings=lambda run: (run.config.tune.minutes, run.config.tune.documents, run.config.trial_gpus),
    tasks=lambda run: {
        name: Task((settings_of(candidate), candidate.config.model_dump(include={"engine", "checks"})))
        for name, candidate in run.settings.runnable.items()
    },
    check=_check_engines,
    varies=True,
    keeps_outdated=True,
    paid=("translations.zst",),
)
JUDGE = Stage(
    "judge",
    for_each_task("experiments.tune.judge:judge"),
    PILOT.needs,
    Scores,
    reads=(TRIAL,),
    settings=lambda run: teacher_identity(run.settings),
    table="quality",
    check=PILOT.check,
)
CHOOSE = Stage(
    "choose",
    for_each_task("experiments.tune.choose:choose"),
    Needs(("report",)),
    Tuning,
    reads=(TRIAL, JUDGE),
    settings=_choose_settings,
    editable=lambda _run: [TUNED_CONFIG],
)


def sample_path(run: TrialFolder) -> Path:
    return SAMPLE.result(run).file(run, "sample.zst")


def read_sample(run: TrialFolder) -> list[Row]:
    return list(read_rows(sample_path(run)))


def read_judged(run: TrialFolder) -> dict[str, dict[int, float]]:
    """Return the teacher's scores by candidate and position, or none if the config has no teacher."""
    return JUDGE.result(run).scores if run.config.quality else {}


def read_tuning(run: TrialFolder) -> Tuning:
    tuning = CHOOSE.result(run)
    tuning.config = str(run.path / TUNED_CONFIG) if tuning.chosen else None
    return tuning
