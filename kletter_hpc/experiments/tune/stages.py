"""The stages of a folder of trials, after prepare and index."""

from kletter_hpc.engines import require_installed
from kletter_hpc.experiments.tune.choose import CONFIG, choose_task
from kletter_hpc.experiments.tune.records import judge_task, sample_task, trial_tasks
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, lazy
from kletter_hpc.teachers.pool import check_teacher


def _check_engines(run: RunFolder, _thorough: bool) -> list[str]:
    for candidate in run.frozen.candidates.values():
        if not isinstance(candidate, str):
            require_installed(candidate.config.engine.kind)
    return []


SAMPLE = Stage(
    "sample", lambda run: [sample_task(run)], lazy("experiments.tune.sample:draw_sample"), keeps_outdated=True
)
TRIAL = Stage(
    "trial",
    lambda run: list(trial_tasks(run).values()),
    lazy("experiments.tune.trial:try_candidate"),
    uses_gpus=True,
    check=_check_engines,
    keeps_outdated=True,
)
JUDGE = Stage(
    "judge",
    lambda run: [judge_task(run)],
    lazy("experiments.tune.judge:judge"),
    uses_gpus=True,
    table="quality",
    check=check_teacher,
)
CHOOSE = Stage("choose", lambda run: [choose_task(run)], lazy("experiments.tune.choose:choose"), writes=CONFIG)
