"""Intervals that count two kinds of noise: which questions were asked, and which seeds were trained."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from kletter_hpc.store.scores import Estimate

Table = NDArray[np.floating]
"""A row for each seed, and a column for each question. For a paired interval, it holds two arms' differences."""


def estimate(tasks: Sequence[Table]) -> Estimate:
    """The mean over tasks of each task's mean, with a 95% interval by Welch and Satterthwaite.

    The two variances overlap in what differs by both seed and question, so the interval errs on the wide side.
    """
    by_seed = np.mean([table.mean(1) for table in tasks], 0)
    parts = [(table.mean(0), len(tasks)) for table in tasks] + [(by_seed, 1)]
    variances = [(own.var(ddof=1) / len(own) / share**2, len(own) - 1) for own, share in parts if len(own) > 1]
    total, mean = sum(variance for variance, _ in variances), float(by_seed.mean())
    if total < 1e-30:
        return Estimate(value=mean, low=mean, high=mean)
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
    margin = float(stdtrit(freedom, 0.975) * np.sqrt(total))
    return Estimate(value=mean, low=mean - margin, high=mean + margin)
