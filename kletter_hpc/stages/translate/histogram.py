"""The bins of the histograms in manifests. A histogram maps a bin's number to a count."""

import math

SCORE_BINS = 200
"""The number of bins per unit of score."""
_PER_DOUBLING = 4
_RATIO_PER_DOUBLING = 16


def score_bin(score: float) -> int:
    return math.floor(score * SCORE_BINS + 1e-9)


def length_bin(tokens: int) -> int:
    return int(_PER_DOUBLING * math.log2(max(tokens, 1)))


def length_at(edge: float) -> float:
    """Return the length in tokens at this position on the scale of `length_bin`."""
    return 2 ** (edge / _PER_DOUBLING)


def ratio_bin(output: int, source: int) -> int:
    return math.floor(_RATIO_PER_DOUBLING * math.log2(max(output, 1) / max(source, 1)))


def ratio_at(edge: float) -> float:
    """Return the length ratio at this position on the scale of `ratio_bin`."""
    return 2 ** (edge / _RATIO_PER_DOUBLING)
