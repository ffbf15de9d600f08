"""An ablation's results as a section of an HTML page."""

from functools import partial
from typing import Any

from matplotlib.axes import Axes

from kletter_hpc.stages.release.charts import as_svg
from kletter_hpc.stages.release.results import CORE, Results


def ablation_section(results: Results) -> dict[str, Any]:
    """Return the values with which the page's template shows an ablation's results and loss curves."""

    def draw(axes: Axes, kind: str) -> None:
        for name, arm in results.arms.items():
            steps, losses = zip(*getattr(arm, f"{kind}_loss"), strict=True)
            axes.plot(steps, losses, ".--" if arm.branch_from else "-", label=name, linewidth=1.3, markersize=2)
        axes.set(xlabel="step", ylabel="loss")
        axes.legend()

    charts = {kind: as_svg(partial(draw, kind=kind)) for kind in ("training", "validation")}
    return {"results": results, "charts": charts, "core": CORE}
