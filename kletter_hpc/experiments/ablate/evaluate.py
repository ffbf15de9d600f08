"""The evaluate stage: one task asks one model the benchmarks' questions, and takes its loss on every validation set."""

import sys
import time

from kletter_hpc.common.errors import KletterError
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.experiments.ablate.processes import started, visible_gpus
from kletter_hpc.experiments.ablate.records import Evaluated, Training
from kletter_hpc.experiments.ablate.stages import EVALUATE
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit


def evaluate(run: AblationFolder, attempt: Attempt) -> None:
    output, place = attempt.folder / "evaluated.json", attempt.beat.place
    training = Training.of(EVALUATE.label(run, attempt.task))
    attempt.folder.mkdir(parents=True)
    command, log = (
        ["kletter_hpc.experiments.ablate.harness", run.path, *training, output],
        attempt.folder / "lm-eval.log",
    )
    with log.open("wb") as file, started(command, {}, run.config.folder, file) as process:
        attempt.beat.ready, place.gpus = time.time(), place.gpus or min(visible_gpus(), 1)
        while process.poll() is None:
            attempt.check_stop()
            time.sleep(0.2)
    if process.returncode:
        print(log.read_text("utf-8", "replace")[-4000:], file=sys.stderr)
        raise KletterError(
            "the evaluation failed; its own error is further up. If it lacks a data set, HF_HOME must name the same "
            f"folder here as on the login node; remove {run.path / 'fetched'} to have the data fetched again"
        )
    commit(attempt, Evaluated.read(output).model_copy(update={"attempt": attempt.id}))
    output.unlink()
