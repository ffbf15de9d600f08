"""Measuring how well a proxy agrees with its teacher on documents that it was not trained on."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from kletter_hpc.common.estimate import Estimate
from kletter_hpc.stages.quality.records import Agreement, ThresholdAgreement
from kletter_hpc.stages.quality.scan import Floats

_RESAMPLES = 300
_FEWEST_FOR_CORRELATION = 10


def agreement(teacher: Floats, proxy: Floats, weights: Floats, groups: NDArray[np.intp]) -> Agreement:
    """Return the correlations and the mean absolute error between the teacher's and the proxy's scores.

    The intervals come from resampling whole groups, since translations of one source are not independent.
    """
    _, groups = np.unique(groups, return_inverse=True)
    count = groups.max() + 1
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    draws = np.vstack([np.ones(count), draws])

    def mean(values: Floats) -> Floats:
        return draws @ np.bincount(groups, weights * values) / (draws @ np.bincount(groups, weights))

    def correlation(a: Floats, b: Floats) -> Estimate | None:
        if len(a) < _FEWEST_FOR_CORRELATION or a.std() < 1e-9 or b.std() < 1e-9:
            return None
        a, b = (a - a.mean()) / a.std(), (b - b.mean()) / b.std()
        spread = np.maximum((mean(a * a) - mean(a) ** 2) * (mean(b * b) - mean(b) ** 2), 1e-12)
        return _estimate((mean(a * b) - mean(a) * mean(b)) / np.sqrt(spread))

    return Agreement(
        documents=len(teacher),
        pearson=correlation(teacher, proxy),
        spearman=correlation(rankdata(teacher), rankdata(proxy)),
        mae=_estimate(mean(np.abs(teacher - proxy))),
    )


def _estimate(values: Floats) -> Estimate:
    """Return the first value as the estimate, with a 95% interval from the other values, which are resamples."""
    low, high = np.quantile(values[1:], [0.025, 0.975])
    return Estimate(value=values[0], low=low, high=high)


def at_threshold(threshold: float, teacher: Floats, proxy: Floats, weights: Floats) -> ThresholdAgreement:
    """Return how well the teacher and the proxy agree on which documents to keep at a threshold."""

    def share(where: NDArray[np.bool_]) -> float:
        return float(np.average(where, weights=weights))

    by_teacher, by_proxy = teacher >= threshold, proxy >= threshold
    both = share(by_teacher & by_proxy)
    return ThresholdAgreement(
        threshold=threshold,
        teacher_keeps=share(by_teacher),
        proxy_keeps=share(by_proxy),
        agreement=share(by_teacher == by_proxy),
        precision=both / share(by_proxy) if by_proxy.any() else None,
        recall=both / share(by_teacher) if by_teacher.any() else None,
    )
