"""The tables of tune, redo --trial and ablate."""

from kletter_hpc.cli.tables import counts, table
from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.logs import duration
from kletter_hpc.experiments.redo.cascade import Cascade
from kletter_hpc.experiments.tune.records import Candidate, Tuning
from kletter_hpc.stages.release.results import CORE, Results
from kletter_hpc.teachers.base import SELF_JUDGING


def _estimate(estimate: Estimate | None, form: str = ".3f", scale: float = 1) -> str:
    if not estimate:
        return ""
    return f"{scale * estimate.value:{form}} ±{scale * (estimate.high - estimate.value):{form.lstrip('+')}}"


def _hours(hours: float | None) -> str:
    return "" if hours is None else f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _candidates(candidates: list[Candidate]) -> list[str]:
    rows = [
        [
            each.name,
            f"{each.tokens_per_gpu_second:,.0f}{'' if each.steady else '*'}",
            duration(each.startup_seconds or 0),
            _hours(each.gpu_hours),
            _estimate(each.score),
            _estimate(each.difference, "+.4f"),
            f"{each.rejected:,} of {each.documents:,}",
        ]
        if each.error is None
        else [each.name, "failed"]
        for each in candidates
    ]
    lines = [table(["candidate", "tokens/s/GPU", "start-up", "GPU-hours", "score", "difference", "rejected"], rows), ""]
    lines.append("Rates are measured, GPU-hours are projected for the corpus, and intervals are 95%.")
    if any(not each.steady and not each.error for each in candidates):
        lines.append("* Not at a steady state: raise tune.minutes, or tune.tokens if the sample ran out.")
    if any(not each.gpus and not each.error for each in candidates):
        lines.append("An engine without GPUs of its own counts as one GPU.")
    if any(each.judged_by != "a metric" for each in candidates):
        lines.append("The scores are model-labelled: a chat model's ratings from 0 to 100, shown as 0 to 1.")
    for each in candidates:
        if each.judged_by == "itself":
            lines.append(f"{each.name}: {SELF_JUDGING}")
        if each.unrated:
            lines.append(f"{each.name}: {each.unrated:,} translations got no usable rating, and are left out")
        if each.error:
            lines.append(f"{each.name} failed: {each.error}" + (f" (log: {each.log})" if each.log else ""))
        if each.faults:
            lines.append(f"{each.name}, faults in {each.chunks:,} chunks: {counts(each.faults)}")
        if each.objection:
            lines.append(f"{each.name} is ruled out: {each.objection}")
    return lines


def tuning_text(tuning: Tuning) -> str:
    lines = _candidates(tuning.candidates)
    if tuning.chosen:
        if tuning.chosen == tuning.reference:
            lines.append(f"\nNo candidate is clearly faster than {tuning.chosen} and no worse.")
        else:
            lines.append(f"\n{tuning.chosen} is the fastest that is no worse than {tuning.reference}.")
        if not all(each.steady for each in tuning.candidates if each.name in (tuning.chosen, tuning.reference)):
            lines.append("This choice rests on rates that were not steady; see the note marked *.")
        lines.append(f"Its config is {tuning.config}")
    return "\n".join(lines)


def cascade_text(cascade: Cascade) -> str:
    rows = [
        [
            f"{point.share:.0%}",
            _hours(point.gpu_hours),
            _estimate(point.score),
            f"{point.at_random:.3f}",
            f"{point.by_teacher:.3f}",
        ]
        for point in cascade.points
    ]
    rows.append(["no drafts", _hours(cascade.candidates[1].gpu_hours), _estimate(cascade.strong_alone)])
    curve = table(["share redone", "GPU-hours", "score", "picked at random", "picked by the teacher"], rows)
    note = f"Scores are the teacher's mean on {cascade.documents:,} documents; rejects are redone at any share.\n"
    if cascade.scorer == "proxy":
        note += "The proxy has learnt from these documents alone, whereas a real run's learns from its whole pilot.\n"
    else:
        note += "The teacher both picks and scores here, so a judge would see a smaller gain.\n"
    note += "Set redo.share by this table."
    return "\n".join([*_candidates(cascade.candidates), "", curve, "", note])


def results_text(results: Results) -> str:
    first = next(iter(results.arms.values()))
    headings = ["arm", *first.scores, *(f"loss on {name}" for name in first.losses), "GPU-hours"]
    rows = [
        [
            name,
            *(_estimate(score, ".1f", 100) for score in arm.scores.values()),
            *(f"{loss:.3f}" for loss in arm.losses.values()),
            _hours(arm.gpu_hours),
        ]
        for name, arm in results.arms.items()
    ]
    verdicts = {"one seed": "larger than the benchmarks' noise, but one seed cannot show the noise of training"}
    differences = [
        f"{pair.arm} against {pair.other}: {_estimate(pair.difference, '+.1f', 100)}, "
        + verdicts.get(pair.verdict, pair.verdict)
        for pair in results.differences
        if pair.measure == CORE
    ]
    note = f"Means over {len(results.seeds)} seeds, with 95% intervals. Paired differences in {CORE}:"
    return "\n".join([table(headings, rows), "", note, *differences])
