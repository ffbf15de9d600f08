"""A trial of both models of a cascade: teacher score against GPU-hours, by the share that is redone."""

from pydantic import BaseModel

from kletter_hpc.common.errors import KletterError, PermanentError
from kletter_hpc.common.estimate import Estimate
from kletter_hpc.common.hashing import hash64
from kletter_hpc.config import Config
from kletter_hpc.config.variants import BASE, TuneConfig, Variant
from kletter_hpc.experiments.tune.choose import describe_candidates
from kletter_hpc.experiments.tune.folder import TrialFolder
from kletter_hpc.experiments.tune.records import Candidate, Translation, read_translations
from kletter_hpc.experiments.tune.resolve import tune_config
from kletter_hpc.experiments.tune.stages import JUDGE, TRIAL, read_judged, read_sample
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit
from kletter_hpc.store.stage import Needs, Stage, for_each_task

_STRONG = "redo"
_SHARES = (0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.75, 1)


class Point(BaseModel):
    share: float
    """As `redo.share`: of the tokens, besides the rejects."""
    gpu_hours: float
    """Projected for the corpus, drafts included."""
    score: Estimate
    """The teacher's mean by token, where the proxy picks and keeps as a redo does. A reject scores 0."""
    at_random: float
    by_teacher: float
    """If the teacher itself picked and kept."""


class Cascade(Manifest):
    candidates: list[Candidate]
    """The draft model and the strong one, each on the whole corpus."""
    documents: int
    strong_alone: Estimate
    points: list[Point]


def cascade_config(config: Config) -> Config:
    if not config.redo or not config.quality:
        raise KletterError("a trial compares the config's engine with that of [redo], by the teacher of [quality]")
    own = {"dir": str(config.side_folders["cascade"])}
    own_candidates = {_STRONG: Variant(**config.redo.model_dump(include=set(Variant.model_fields)))}
    tune = (config.tune or TuneConfig()).model_copy(update=own | {"candidates": own_candidates})
    # Both run in one array, on the nodes that the larger needs.
    return tune_config(config.model_copy(update={"tune": tune, "slurm": config.varied(config.redo).slurm}))


def draw_curve(run: TrialFolder, attempt: Attempt) -> None:
    import numpy as np

    from kletter_hpc.experiments.redo.escalation import better_by, escalated
    from kletter_hpc.experiments.tune.statistics import weighted_mean

    candidates, trials, scores = describe_candidates(run), TRIAL.all_results(run), read_judged(run)
    for each in candidates:
        if each.gpu_hours is None:
            raise PermanentError(f"the model of '{each.name}' did not run ({each.error}); mend that, and add --retry")
    drafts, redone = (read_translations(run, trials[name]) for name in (BASE, _STRONG))
    sample, positions = read_sample(run), sorted(drafts.keys() & redone.keys())
    tokens = np.array([sample[position].tokens for position in positions], float)
    draft, strong = (np.array([scores[name].get(p, 0) for p in positions], float) for name in (BASE, _STRONG))
    versions = [(drafts[position], redone[position]) for position in positions]
    judged = np.array(_proxy_scores(run, versions, draft.tolist(), [sample[position].text for position in positions]))
    kept, at_best = better_by(judged[:, 0], judged[:, 1], draft, strong), np.maximum(draft, strong)

    def mean(values: np.ndarray) -> float:
        return float(np.average(values, weights=tokens))

    # As in a redo, the rejects are redone at any share, and the share is of the rest.
    drafted = np.array([bool(each.text) for each, _ in versions])
    start, rest = np.where(drafted, draft, strong), tokens * drafted
    points = [
        Point(
            share=share,
            gpu_hours=(candidates[0].gpu_hours or 0)
            + (1 - (1 - share) * rest.sum() / tokens.sum()) * (candidates[1].gpu_hours or 0),
            score=weighted_mean(escalated(start, kept, judged[:, 0], rest, share), tokens),
            at_random=(1 - share) * mean(start) + share * mean(kept),
            by_teacher=mean(escalated(start, at_best, draft, rest, share)),
        )
        for share in _SHARES
    ]
    alone = weighted_mean(strong, tokens)
    commit(
        attempt,
        Cascade(attempt=attempt.id, candidates=candidates, documents=len(positions), strong_alone=alone, points=points),
    )


def _proxy_scores(
    run: RunFolder, versions: list[tuple[Translation, Translation]], teacher: list[float], sources: list[str]
) -> list[list[float]]:
    """Of both versions, by a proxy that has seen other documents' drafts alone, as that of a real run has."""
    from kletter_hpc.stages.quality.proxy_task import extractor_of
    from kletter_hpc.stages.quality.train import Label, predict_held_out

    drafted = [number for number, (draft, _) in enumerate(versions) if draft.text]
    labels = [Label(versions[i][0].text, versions[i][0].signals, teacher[i], [hash64(sources[i])]) for i in drafted]
    others = [versions[i][1] if versions[i][1].text else versions[i][0] for i in drafted]
    predicted = predict_held_out(labels, [(each.text, each.signals) for each in others], extractor_of(run))

    scores = [[float("-inf"), 0.0] for _ in versions]
    for number, (own, other) in zip(drafted, predicted, strict=True):
        scores[number] = [own, other if versions[number][1].text else float("-inf")]
    return scores


CASCADE = Stage(
    "cascade",
    for_each_task("experiments.redo.cascade:draw_curve"),
    Needs(("proxy",)),
    Cascade,
    reads=(TRIAL, JUDGE),
    settings=lambda run: (run.config.quality.features, run.settings.corpus_scale),
)
