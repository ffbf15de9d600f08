"""The trial of a cascade, in which a cheap model drafts everything and a strong one redoes the worst share.

It gives the teacher's score and the GPU-hours for each share that could be redone.
"""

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
    """The cost and the quality of the corpus if one particular share is redone."""

    share: float
    """The share of the tokens that is redone besides the rejects, as in `redo.share`."""
    gpu_hours: float
    """The GPU-hours projected for the whole corpus, including the drafts."""
    score: Estimate
    """The teacher's token-weighted mean if `quality.scorer` picks what to redo and to keep. A reject scores 0."""
    at_random: float
    """The mean score if the documents to redo were picked at random."""
    by_teacher: float
    """The mean score if the teacher itself picked what to redo and which version to keep."""


class Cascade(Manifest):
    """The result of `kletter redo --trial`."""

    candidates: list[Candidate]
    """The draft model and the strong one, each projected as if it translated the whole corpus."""
    scorer: str = "proxy"
    documents: int
    strong_alone: Estimate
    points: list[Point]


def cascade_config(config: Config) -> Config:
    """Return the config of a folder of trials whose candidates are the draft model and the strong one."""
    if not config.redo or not config.quality:
        raise KletterError(
            "--trial needs a [redo] table, which names the second engine, and a [quality] table, whose teacher "
            "compares the two"
        )
    folder = {"dir": str(config.side_folders["cascade"])}
    candidates = {_STRONG: Variant(**config.redo.model_dump(include=set(Variant.model_fields)))}
    tune = (config.tune or TuneConfig()).model_copy(update=folder | {"candidates": candidates})
    # Both run in one array, on the nodes that the larger needs.
    return tune_config(config.model_copy(update={"tune": tune, "slurm": config.varied(config.redo).slurm}))


def draw_curve(run: TrialFolder, attempt: Attempt) -> None:
    """Compute the score and the GPU-hours for each share, and commit them."""
    import numpy as np

    from kletter_hpc.experiments.redo.escalation import better_by, escalated
    from kletter_hpc.experiments.tune.statistics import weighted_mean

    candidates, trials, scores = describe_candidates(run), TRIAL.all_results(run), read_judged(run)
    for each in candidates:
        if each.gpu_hours is None:
            raise PermanentError(f"the model of '{each.name}' did not run ({each.error}); fix that, and add --retry")
    drafts, redone = (read_translations(run, trials[name]) for name in (BASE, _STRONG))
    sample, positions = read_sample(run), sorted(drafts.keys() & redone.keys())
    # A translation without a score is one that a judge could not rate. Only a reject counts as 0.
    for name, translations in ((BASE, drafts), (_STRONG, redone)):
        positions = [position for position in positions if position in scores[name] or not translations[position].text]
    tokens = np.array([sample[position].tokens for position in positions], float)
    draft, strong = (np.array([scores[name].get(p, 0) for p in positions], float) for name in (BASE, _STRONG))
    versions = [(drafts[position], redone[position]) for position in positions]
    if run.config.teacher_scores_all:
        judged = np.stack([draft, strong], axis=1)
    else:
        judged = np.array(_proxy_scores(run, versions, draft.tolist(), [sample[p].text for p in positions]))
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
    scorer = "teacher" if run.config.teacher_scores_all else "proxy"
    commit(
        attempt,
        Cascade(
            attempt=attempt.id,
            scorer=scorer,
            candidates=candidates,
            documents=len(positions),
            strong_alone=alone,
            points=points,
        ),
    )


def _proxy_scores(
    run: RunFolder, versions: list[tuple[Translation, Translation]], teacher: list[float], sources: list[str]
) -> list[list[float]]:
    """Return the proxy's scores of both versions of each document.

    As in a real run, the proxy that scores a document was trained only on the drafts of other documents.
    """
    from kletter_hpc.stages.quality.proxy_task import extractor_of
    from kletter_hpc.stages.quality.train import Label, predict_held_out

    drafted = [number for number, (draft, _) in enumerate(versions) if draft.text]
    labels = [Label(versions[i][0].text, versions[i][0].signals, teacher[i], [hash64(sources[i])]) for i in drafted]
    others = [versions[i][1] if versions[i][1].text else versions[i][0] for i in drafted]
    predicted = predict_held_out(labels, [(each.text, each.signals) for each in others], extractor_of(run))

    scores = [[float("-inf"), 0.0] for _ in versions]
    for number, (draft_score, redone_score) in zip(drafted, predicted, strict=True):
        scores[number] = [draft_score, redone_score if versions[number][1].text else float("-inf")]
    return scores


CASCADE = Stage(
    "cascade",
    for_each_task("experiments.redo.cascade:draw_curve"),
    Needs(("proxy",)),
    Cascade,
    reads=(TRIAL, JUDGE),
    settings=lambda run: (
        run.config.quality.features,
        run.settings.corpus_scale,
        *run.config.input.model_dump(include={"sample", "max_tokens"}, exclude_defaults=True).values(),
        *run.config.quality.model_dump(include={"scorer"}, exclude_defaults=True).values(),
    ),
)
