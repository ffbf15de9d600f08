"""Confidence intervals and tests over the documents of a sample."""

import numpy as np
from numpy.typing import ArrayLike

from kletter_hpc.common.estimate import Estimate


def weighted_mean(values: ArrayLike, weights: ArrayLike) -> Estimate:
    """Return the weighted mean with a 95% confidence interval."""
    shares = np.asarray(weights) / np.sum(weights)
    mean = float(shares @ np.asarray(values))
    margin = 1.96 * float(np.linalg.norm(shares * (np.asarray(values) - mean)))
    return Estimate(value=mean, low=mean - margin, high=mean + margin)


def fails_more(failed: list[bool], other_failed: list[bool]) -> bool:
    """Return whether the first candidate fails on significantly more documents than the other.

    This is a sign test on the documents that only one of the two failed on.
    """
    from scipy.special import bdtr

    worse, better = (
        sum(a and not b for a, b in zip(x, y, strict=True)) for x, y in ((failed, other_failed), (other_failed, failed))
    )
    return bool(bdtr(better, worse + better, 0.5) < 0.025)
