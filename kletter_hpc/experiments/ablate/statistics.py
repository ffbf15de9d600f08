"""Intervals that count two kinds of noise: which questions were asked, and which seeds were trained."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit
from scipy.stats import sem

from kletter_hpc.common.estimate import Estimate

Table = NDArray[np.floating]
"""Scores with a row per seed and a column per question. For a paired interval, it holds two arms' differences."""


def estimate(tasks: Sequence[Table]) -> Estimate:
    """Return the mean over tasks of each task's mean, with a 95% interval that errs on the wide side.

    Each kind of noise gets its own Student's t. With few seeds, Welch's pooled t takes noise for a real difference
    twice as often as it should.
    """
    by_seed = np.mean([table.mean(1) for table in tasks], 0)
    parts = [(table.mean(0), len(tasks)) for table in tasks] + [(by_seed, 1)]
    margins = [stdtrit(len(means) - 1, 0.975) * sem(means) / divisor for means, divisor in parts if len(means) > 1]
    mean, margin = float(by_seed.mean()), math.hypot(*margins)
    return Estimate(value=mean, low=mean - margin, high=mean + margin)
