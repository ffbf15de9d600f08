"""Measured: how far the ungated similarity teacher agrees with real CometKiwi scores."""

import random
from contextlib import closing

from benchmarks.common import report, scratch_project
from benchmarks.proxy import correlations, labelled
from kletter_hpc import load_config
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.teachers import start_teacher


def main():
    rows = random.Random(0).sample(labelled(), 1500)
    with scratch_project() as project:
        project.set(quality={"teacher": "similarity"}).write([{"text": "Unused."}])
        with closing(start_teacher(resolve(load_config(project.config)).teacher_setup)) as teacher:
            scores = [score.mean for score in teacher.score([(row["src"], row["mt"])] for row in rows)]
    for name, value in correlations(rows, scores).items():
        report(f"Pearson with CometKiwi, {name}", f"{value:.2f}")


if __name__ == "__main__":
    main()
