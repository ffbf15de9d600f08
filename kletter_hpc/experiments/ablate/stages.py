"""The stages of an ablation. What does their work is imported when a task needs it."""

from pkgutil import resolve_name

from kletter_hpc.experiments.ablate.processes import check_installed
from kletter_hpc.experiments.ablate.records import evaluate_tasks, results_task, tokenize_tasks, training_tasks
from kletter_hpc.store.stage import Stage, lazy


def _training(name: str) -> Stage:
    return Stage(
        name,
        lambda run: list(training_tasks(run, name)),
        lazy("experiments.ablate.train:train"),
        uses_gpus=True,
        check=check_installed,
        keeps_outdated=True,
        assist=lambda *arguments: resolve_name("kletter_hpc.experiments.ablate.train:assist")(name, *arguments),
    )


TOKENIZE = Stage(
    "tokenize", lambda run: list(tokenize_tasks(run)), lazy("experiments.ablate.tokenize:tokenize"), keeps_outdated=True
)
TRAIN, ANNEAL = _training("train"), _training("anneal")
EVALUATE = Stage(
    "evaluate",
    lambda run: list(evaluate_tasks(run)),
    lazy("experiments.ablate.evaluate:evaluate"),
    uses_gpus=True,
    check=check_installed,
    keeps_outdated=True,
)
RESULTS = Stage(
    "results",
    lambda run: [results_task(run)],
    lazy("experiments.ablate.results:write_results"),
    reads_usage=True,
    writes="results.json",
)
