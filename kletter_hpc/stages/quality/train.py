"""Training and validating a proxy."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from scipy.stats import rankdata

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.parallel import batched, cores
from kletter_hpc.config.quality import FEWEST_LABELS, PAPER_THRESHOLDS, has_paper_scale
from kletter_hpc.stages.quality import phrases
from kletter_hpc.stages.quality.features import Columns
from kletter_hpc.stages.quality.phrases import Bags, PhraseModel
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS, Extractor, Regressor, matrix_of
from kletter_hpc.stages.quality.records import ProxyDescription, Validation
from kletter_hpc.stages.quality.scan import Floats
from kletter_hpc.stages.quality.validation import agreement, at_threshold
from kletter_hpc.store import files

_FOLDS = 5
_FEWEST_GROUPS = 20
_ENOUGH_TO_VALIDATE = 1000
_POINTS = 2000
_MOST_SLICES = 200
# Chance alone gives a correlation whose interval just clears 0 in one run of forty.
_LEAST_CORRELATION = 0.15


@dataclass(slots=True)
class Label:
    """A translation with the score that the proxy should learn to predict for it."""

    text: str
    signals: list[int]
    score: float
    ties: list[int]
    """Hashes, such as that of its source. Labels that share one are never split between training and validation."""
    weight: float = 1
    slices: dict[str, str] = field(default_factory=dict)
    """The categories that it belongs to, such as its cluster. Validation reports figures for each."""


@dataclass
class _Data:
    columns: Columns
    bags: Bags
    scores: Floats
    groups: NDArray[np.intp]

    def where(self, chosen: NDArray[np.bool_]) -> _Data:
        columns = {name: values[chosen] for name, values in self.columns.items()}
        return _Data(columns, phrases.rows(self.bags, chosen), self.scores[chosen], self.groups[chosen])

    def folds(self) -> NDArray[np.intp]:
        distinct, groups = np.unique(self.groups, return_inverse=True)
        return np.random.default_rng(0).permutation(len(distinct))[groups] % _FOLDS


def train(
    labels: Iterable[Label],
    extractor: Extractor,
    teacher: str | None,
    folder: Path,
    check_stop: Callable[[], None] = lambda: None,
    will_filter: bool = True,
) -> ProxyDescription:
    """Validate a proxy on held-out groups, then train one on all labels, save it in `folder` and describe it.

    A proxy that `will_filter` is refused unless it has learnt something.
    """
    data, kept = _extract(labels, extractor)
    folds, predicted = data.folds(), np.full(len(kept), np.nan)
    for fold in range(_FOLDS):
        check_stop()
        held_out = data.where(folds == fold)
        predicted[folds == fold] = _fit(data.where(folds != fold))[0].predict(held_out.columns, held_out.bags)
        if (folds <= fold).sum() >= _ENOUGH_TO_VALIDATE:
            break
    validation = _validate(data, kept, predicted, teacher)
    pearson = validation.overall.pearson
    if will_filter and (not pearson or pearson.low <= 0 or pearson.value < _LEAST_CORRELATION):
        found = f"{pearson.value:.2f} (95%: {pearson.low:.2f} to {pearson.high:.2f})" if pearson else "undefined"
        raise PermanentError(
            f"the proxy has learnt nothing: on {validation.overall.documents} held-out documents its correlation with "
            f"the teacher is {found}, so it must not filter. Set quality.scorer = 'teacher', or try more documents"
        )
    regressor, features = _fit(data)
    importances = (regressor.score.get_feature_importance() + regressor.rank.get_feature_importance()) / 2
    validation.importances = dict(sorted(zip(features, importances.tolist(), strict=True), key=lambda each: -each[1]))
    folder.mkdir(parents=True, exist_ok=True)
    description = ProxyDescription(
        kind=extractor.kind,
        features=features,
        source=extractor.source,
        target=extractor.target,
        identifier=extractor.identifier,
        identifier_digest=extractor.identifier_digest,
        teacher=teacher,
        documents=len(kept),
        file_digests=regressor.save(folder),
        validation=validation,
    )
    files.replace(folder / "proxy.json", description.encode())
    return description


def predict_held_out(
    labels: list[Label], others: list[tuple[str, list[int]]], extractor: Extractor
) -> list[tuple[float, float]]:
    """Score each label and another translation of its source, with a proxy that was not trained on that source."""
    data, _ = _extract(labels, extractor)
    folds, predicted = data.folds(), np.zeros((len(labels), 2))
    for fold in range(_FOLDS):
        regressor, held_out = _fit(data.where(folds != fold))[0], data.where(folds == fold)
        texts, signals = zip(*(others[i] for i in np.flatnonzero(folds == fold)), strict=True)
        predicted[folds == fold, 0] = regressor.predict(held_out.columns, held_out.bags)
        predicted[folds == fold, 1] = regressor.predict(*extractor.extract(texts, signals))
    return [(label_score, other_score) for label_score, other_score in predicted.tolist()]


def _extract(labels: Iterable[Label], extractor: Extractor) -> tuple[_Data, list[Label]]:
    """Return the labels' features and the labels, whose texts and signals are cleared to save memory."""
    batches, kept = [], []
    for batch in batched(labels, lambda label: len(label.text), BATCH_CHARACTERS):
        batches.append(extractor.extract([label.text for label in batch], [label.signals for label in batch]))
        for label in batch:
            label.text, label.signals = "", []
        kept += batch
    groups = _groups(kept)
    if len(kept) < FEWEST_LABELS or groups.max() + 1 < _FEWEST_GROUPS:
        raise PermanentError(
            f"the pilot is too small, or the labels too few: a proxy needs {FEWEST_LABELS} scored documents "
            f"with {_FEWEST_GROUPS} different sources or groups, and there are {len(kept)} with {len(set(groups))}"
        )
    scores = np.array([label.score for label in kept])
    if scores.std() < 1e-6:
        raise PermanentError(f"every document has the score {scores[0]:.3f}, so a proxy has nothing to learn")
    columns = {name: np.concatenate([batch_columns[name] for batch_columns, _ in batches]) for name in batches[0][0]}
    return _Data(columns, phrases.stacked(bags for _, bags in batches), scores, groups), kept


def _groups(labels: list[Label]) -> NDArray[np.intp]:
    """Return a group number for each label. Labels that are linked by shared ties are in the same group."""
    if not labels:
        return np.zeros(0, np.intp)
    _, ties = np.unique(np.array([tie for label in labels for tie in label.ties], np.uint64), return_inverse=True)
    owners = np.repeat(np.arange(len(labels)), [len(label.ties) for label in labels])
    size = len(labels) + ties.max() + 1
    graph = coo_matrix((np.ones(len(ties)), (owners, len(labels) + ties)), (size, size))
    return connected_components(graph, directed=False)[1][: len(labels)].astype(np.intp)


def _fit(data: _Data) -> tuple[Regressor, list[str]]:
    """Return a regressor that is trained on the data, and the names of its features."""
    from catboost import CatBoostRegressor

    columns, folds = dict(data.columns), data.folds()
    # The trees must see phrase features as they will be on new text, so each fold gets them from a model that was
    # fitted to the other folds.
    for fold in range(_FOLDS) if data.bags else ():
        rest = data.where(folds != fold)
        for name, values in (
            PhraseModel.fit(rest.bags, rest.scores, rest.groups).columns(phrases.rows(data.bags, folds == fold)).items()
        ):
            columns.setdefault(name, np.zeros(len(folds)))[folds == fold] = values
    matrix = matrix_of(columns)

    def trees(target: Floats) -> Any:
        options = {"learning_rate": 0.05, "rsm": 0.3, "border_count": 64, "verbose": 0, "allow_writing_files": False}
        iterations = min(700, 100 + len(target) // 4)
        return CatBoostRegressor(iterations=iterations, thread_count=cores(), random_seed=0, **options).fit(
            matrix, target
        )

    if np.ptp(data.scores) == 0:
        raise PermanentError("nearly every document has the same score, so a proxy has nothing to learn")
    quantiles = np.quantile(data.scores, np.linspace(0, 1, 201))
    model = PhraseModel.fit(data.bags, data.scores, data.groups) if data.bags else None
    return Regressor(trees(data.scores), trees(rankdata(data.scores) / len(folds)), quantiles, model), list(columns)


def _validate(data: _Data, labels: list[Label], predicted: Floats, teacher: str | None) -> Validation:
    held_out = np.flatnonzero(~np.isnan(predicted))
    labels = [labels[i] for i in held_out]
    scores, predicted, groups = data.scores[held_out], predicted[held_out], data.groups[held_out]
    weights = np.array([label.weight for label in labels])
    by = {}
    for key in sorted({key for label in labels for key in label.slices}):
        values = np.array([label.slices.get(key, "") for label in labels])
        members = {str(value): values == value for value in np.unique(values)[:_MOST_SLICES]}
        by[key] = {
            value: agreement(scores[mask], predicted[mask], weights[mask], groups[mask])
            for value, mask in members.items()
        }
    low_quantiles = np.quantile(data.scores, [0.1, 0.25, 0.5]).round(3).tolist()
    points = np.random.default_rng(0).permutation(len(labels))[:_POINTS]
    return Validation(
        overall=agreement(scores, predicted, weights, groups),
        by=by,
        thresholds=[
            at_threshold(t, scores, predicted, weights)
            for t in (PAPER_THRESHOLDS if has_paper_scale(teacher) else low_quantiles)
        ],
        importances={},
        points=list(zip(scores[points].round(4), predicted[points].round(4), strict=True)),
    )


def summary(description: ProxyDescription) -> str:
    """Return one line that says how well the proxy agrees with its teacher."""
    overall = description.validation.overall
    figures = {"Pearson": overall.pearson, "Spearman": overall.spearman, "MAE": overall.mae}
    shown = ", ".join(f"{name} {e.value:.3f} ({e.low:.3f} to {e.high:.3f})" for name, e in figures.items() if e)
    return f"{description.kind} proxy on {overall.documents:,} held-out documents: {shown}"
