"""An ablation's results in HTML: a page of their own, and a section of a run's report."""

from functools import partial
from importlib.metadata import version
from typing import Any

from matplotlib.axes import Axes

from kletter_hpc.experiments.ablate.records import CORE, Results, results_task
from kletter_hpc.stages.release.charts import as_svg
from kletter_hpc.stages.release.render import render
from kletter_hpc.store import files
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit


def write_page(attempt: Attempt) -> None:
    run = attempt.run
    section = ablation_section(Results.read(run.manifest("results", results_task(run))))
    page = render("ablation.html", {"title": run.path.name, "version": version("kletter-hpc"), "ablation": section})
    files.replace(run.path / "report" / "index.html", page)
    commit(attempt, Manifest(attempt=attempt.id))


def ablation_section(results: Results) -> dict[str, Any]:
    def draw(axes: Axes, kind: str) -> None:
        for name, arm in results.arms.items():
            steps, losses = zip(*getattr(arm, f"{kind}_loss"), strict=True)
            axes.plot(steps, losses, ".--" if arm.branch_from else "-", label=name, linewidth=1.3, markersize=2)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend()

    charts = {kind: as_svg(partial(draw, kind=kind)) for kind in ("training", "validation")}
    return {"results": results, "charts": charts, "core": CORE}
