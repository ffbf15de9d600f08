"""What a corpus would score if a stronger model redid a share of it."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


def escalated(draft: Floats, strong: Floats, routing: Floats, tokens: Floats, share: float) -> Floats:
    """Each document's score once those that `routing` ranks lowest, up to this share of the tokens, are `strong`."""
    order = np.argsort(routing, kind="stable")
    chosen = order[np.cumsum(tokens[order]) - tokens[order] / 2 <= share * tokens.sum()]
    scores = draft.copy()
    scores[chosen] = strong[chosen]
    return scores


def better_by(judged_draft: Floats, judged_strong: Floats, draft: Floats, strong: Floats) -> Floats:
    """The scores of the versions that a judge would keep."""
    return np.where(judged_strong >= judged_draft, strong, draft)
