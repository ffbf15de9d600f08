"""Estimating what a corpus would score if a stronger model translated a share of it again."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def escalated(draft: Floats, strong: Floats, routing: Floats, tokens: Floats, share: float) -> Floats:
    """Return each document's score after a share of the tokens has been translated again.

    The documents with the lowest `routing` values get their `strong` score, and the others keep their `draft` score.
    """
    order = np.argsort(routing, kind="stable")
    chosen = order[np.cumsum(tokens[order]) - tokens[order] / 2 <= share * tokens.sum()]
    scores = draft.copy()
    scores[chosen] = strong[chosen]
    return scores


def better_by(judged_draft: Floats, judged_strong: Floats, draft: Floats, strong: Floats) -> Floats:
    """Return each document's `strong` or `draft` score, whichever belongs to the version that the judge prefers."""
    return np.where(judged_strong >= judged_draft, strong, draft)
