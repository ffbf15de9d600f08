"""The search behind the aligner: finding the points at which a source and its translation can both be cut.

As in Gale and Church's method, sentences are matched by dynamic programming. A match scores by how much likelier its
lengths and shared words are for a translation than for unrelated text, so the score is also evidence of a translation.
"""

import re
from collections import defaultdict
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

_LINE = 0
"""Stands for a whole line among the numbers of sentences below."""
# A step matches so many source sentences with so many target sentences. Its score is the logarithm of how usual it is.
_STEPS = {
    (1, 1): 0.0, (1, 2): -2.0, (2, 1): -2.0, (2, 2): -3.5, (1, 3): -3.5, (3, 1): -3.5, (1, 4): -4.5, (4, 1): -4.5,
    (_LINE, _LINE): -0.5,
}  # fmt: skip
_GAP, _GAP_PER_SENTENCE = -5.0, -0.4
_ONE_SIDED_LINE_BREAK, _UNMATCHED_SENTENCE = -1.5, -1.0
_CHANCE_SPREAD = 0.8
"""The spread of the logarithms of sentence lengths in unrelated text."""
_SHARED_WORD, _MOST_SHARED, _MOST_USES = 1.5, 4.0, 5
_NEARLY_AS_GOOD = 3.0
_IMPOSSIBLE = -1e6
_ANCHOR = re.compile(r"\d+|(?<![a-zà-ÿ])[a-zà-ÿ]{4}|[?%#|*`(]")
SLACK = 8
"""Letters that are added to both lengths, so that a text of a word or two gives no extreme ratio."""


def spread(length: Any) -> Any:
    """Return how much the logarithm of a translation's length varies, for a source of this many letters."""
    return (0.008 + 1.1 / (length + SLACK)) ** 0.5


class Sentences(NamedTuple):
    """The sentences of one side."""

    lengths: Floats
    breaks: NDArray[np.bool_]
    """Whether a line begins at each cut. There is one cut more than there are sentences."""
    texts: list[str]

    def part(self, start: int, end: int) -> Sentences:
        return Sentences(self.lengths[start:end], self.breaks[start : end + 1], self.texts[start:end])

    def mirrored(self) -> Sentences:
        return Sentences(self.lengths[::-1], self.breaks[::-1], self.texts[::-1])


class Cut(NamedTuple):
    """A point on the best alignment, given by the sentences of each side that lie before it."""

    source: int
    target: int
    score: float
    """The score of the alignment up to here."""
    is_firm: bool
    """Whether every alignment that is nearly as good puts the same text before this point."""


def best_cuts(source: Sentences, target: Sentences) -> list[Cut]:
    """Return the cuts of the best alignment, from the start of both sides to their end."""
    shared, at_cuts = _shared_words(source, target), _line_break_scores(source, target)
    forward = _best_scores(source, target, shared, at_cuts)
    backward = _best_scores(source.mirrored(), target.mirrored(), shared[::-1, ::-1], at_cuts[::-1, ::-1])[::-1, ::-1]
    loss = (through := forward + backward - at_cuts).max() - through
    rivals, columns = loss < _NEARLY_AS_GOOD, np.arange(len(target.breaks))
    furthest = np.maximum.accumulate(np.where(rivals, columns, 0).max(1))
    nearest = np.minimum.accumulate(np.where(rivals, columns, len(columns)).min(1)[::-1])[::-1]
    cuts = [Cut(0, 0, 0.0, True)]
    for i, j in np.argwhere(loss < 0.001).tolist():
        if (i, j) != cuts[-1][:2] and j >= cuts[-1].target:
            cuts.append(Cut(i, j, float(forward[i, j]), bool(furthest[i] == j == nearest[i])))
    end = Cut(len(source.lengths), len(target.lengths), float(forward[-1, -1]), True)
    return [*(cut for cut in cuts if cut[:2] != end[:2]), end]


def likeliest_end(source: Sentences, target: Sentences) -> int:
    """Return how many of the target's sentences translate the source, if the target may go on beyond it."""
    return int(
        _best_scores(source, target, _shared_words(source, target), _line_break_scores(source, target))[-1].argmax()
    )


def _best_scores(source: Sentences, target: Sentences, shared: Floats, at_cuts: Floats) -> Floats:
    """Return, for every pair of cuts, the score of the best alignment that leads up to it."""
    (rows, source_lengths), (columns, target_lengths) = _groups(source, 0), _groups(target, 1)
    spreads = spread(source_lengths)[:, :, None]
    deviations = np.log(source_lengths + SLACK)[:, :, None] - np.log(target_lengths + SLACK)[:, None, :]
    scores = np.log(_CHANCE_SPREAD / spreads) - np.abs(deviations) * (1.3 / spreads)
    # The shared words of any block of sentences follow from four corners of their running sums.
    sums = np.zeros(at_cuts.shape, np.float32)
    sums[1:, 1:] = shared.cumsum(0).cumsum(1)
    for step, usual in enumerate(_STEPS.values()):
        strips = sums - sums[rows[step]]
        scores[step] += np.minimum(strips - strips[:, columns[step]], 1.5 * _MOST_SHARED) + usual
    # Whole lines are for scripts whose sentences cannot be found. Where both sides have several, those have to match.
    sentences = np.minimum.outer(np.arange(len(source.breaks)) - rows[-1], np.arange(len(target.breaks)) - columns[-1])
    scores[-1] += _UNMATCHED_SENTENCE * (sentences - 1)
    scores[rows < 0] = scores.transpose(0, 2, 1)[columns < 0] = _IMPOSSIBLE

    best = np.full(at_cuts.shape, _IMPOSSIBLE, np.float32)
    width = len(target.breaks)
    slope = np.arange(width, dtype=np.float32) * _GAP_PER_SENTENCE
    origins = np.maximum(rows, 0).T[:, :, None] * width + np.maximum(columns, 0)
    in_gap = best[0].copy()
    for i, row in enumerate(best):
        (best.take(origins[i]) + scores[:, i]).max(0, out=row)
        np.maximum(row, in_gap, out=row)
        row += at_cuts[i]
        if not i:
            row[0] = 0
        skipping_target = np.maximum.accumulate(row - slope) + slope + _GAP + at_cuts[i]
        np.maximum(row, skipping_target, out=row)
        in_gap = np.maximum(in_gap, row + _GAP) + _GAP_PER_SENTENCE
    return best


def _groups(side: Sentences, which: int) -> tuple[NDArray[np.intp], Floats]:
    """Return, for each step and each cut, where the sentences that the step takes begin, and their length.

    The beginning is negative where the step cannot end at that cut.
    """
    cuts = np.arange(len(side.breaks))
    line_starts = np.maximum.accumulate(np.where(side.breaks, cuts, 0))
    whole_lines = np.where(side.breaks, np.concatenate([[-1], line_starts[:-1]]), -1)
    starts = np.array([whole_lines if step[which] == _LINE else np.maximum(cuts - step[which], -1) for step in _STEPS])
    totals = np.concatenate([[0], side.lengths.cumsum()]).astype(np.float32)
    return starts, totals - totals[np.maximum(starts, 0)]


def _line_break_scores(source: Sentences, target: Sentences) -> Floats:
    """Return the penalty for each pair of cuts. It fades as the line counts show that lines were not kept."""
    lines = int(source.breaks.sum()) + 1, int(target.breaks.sum()) + 1
    penalty = _ONE_SIDED_LINE_BREAK * (min(lines) / max(lines)) ** 2
    scores = (source.breaks[:, None] != target.breaks) * np.float32(penalty)
    # A trace of noise decides between alignments that are equally good, as around a repeated paragraph.
    scores += np.random.default_rng(0).random(scores.shape, np.float32) / 20
    scores[0, 0] = scores[-1, -1] = 0
    return scores


def _shared_words(source: Sentences, target: Sentences) -> Floats:
    """Return a score for each pair of sentences, for the numbers, signs and word beginnings that few others share."""
    places: tuple[dict[str, list[int]], ...] = defaultdict(list), defaultdict(list)
    for side, found in zip((source, target), places, strict=True):
        for number, text in enumerate(side.texts):
            for anchor in set(_ANCHOR.findall(text.lower())):
                found[anchor].append(number)
    scores = np.zeros((len(source.texts), len(target.texts)), np.float32)
    for anchor in sorted(places[0].keys() & places[1].keys()):
        rows, columns = places[0][anchor], places[1][anchor]
        if (count := max(len(rows), len(columns))) <= _MOST_USES:
            for cell in product(rows, columns):
                scores[cell] += _SHARED_WORD / count
    return np.minimum(scores, _MOST_SHARED)
