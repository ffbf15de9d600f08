"""Matching the passages of a translation to those of its source, in any language.

This one aligner serves the checks, the repair of a passage and the teacher's windows. Lines that plainly match are
paired as they are. Only where they do not, as when a model has merged, split or dropped some, are sentences searched.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from kletter_hpc.text import split
from kletter_hpc.text.lattice import SLACK, Cut, Sentences, best_cuts, likeliest_end, spread
from kletter_hpc.text.scripts import TENTHS, letters_before
from kletter_hpc.text.split import Span
from kletter_hpc.text.wrapping import unwrapped

_LINE = re.compile(r"\S(?:.*\S)?")
# The search mends a wrong guess at a sentence's end, so a quick pattern for all scripts will do.
_SENTENCE_END = re.compile(
    r"[.!?…](?<=[^\s.]{3}.)[.!?\"”“’»«)\]*]{0,4}\s+(?![a-z])|[。！？।॥؟۔։።။។།][」』”）\"]{0,2}\s*|[\n\r\u2028\u2029]"
)
_PLAIN_DEVIATION = 3.0
_PLAIN_DIFFERENCE = 120
"""A line whose translation differs by more letters than this could hide a dropped paragraph."""
_OWN_RATIO = 1.2
"""The factor by which a text's own length ratio may differ from the usual one."""
_WORTH_ANOTHER_SEARCH, _TELLING_PAIRS, _TELLING_LETTERS = 0.06, 8, 50
_LARGEST_SEARCH = 60_000
_MOST_UNEQUAL = 30


class Pair(NamedTuple):
    """A passage of the source and its translation. A span is empty where one side has no counterpart."""

    source: Span
    target: Span
    length: float
    """The source's letters."""
    surplus: float
    """The letters by which the translation is longer than expected. It is negative if the translation is shorter."""
    gap: float = 0
    """The letters of the longest stretch inside that has no counterpart. It is negative if that is in the source."""
    evidence: float | None = None
    """The logarithm of how much likelier this is a translation than unrelated text. None means a plain match."""

    @property
    def deviation(self) -> float:
        """Return how unusual the translation's length is, in standard deviations."""
        return _deviation(self.length, self.length + self.surplus)


def _deviation(source: float, target: float) -> float:
    return math.log((target + SLACK) / (source + SLACK)) / float(spread(source))


class Measured:
    """One side of an alignment: a text with its lines and its length in letters."""

    def __init__(self, text: str) -> None:
        self.text, self._before = text, letters_before(text)
        self.length = self._before.item(-1) / TENTHS
        self.lines = [match.span() for match in _LINE.finditer(text)]

    def lengths(self, spans: list[Span]) -> list[float]:
        before = self._before.item
        return [(before(end) - before(start)) / TENTHS for start, end in spans]

    def sentences(self, span: Span, ratio: float) -> tuple[list[Span], Sentences]:
        offset, text = span[0], unwrapped(self.text[slice(*span)])
        spans = split.cut(text, (0, len(text)), (match.end() for match in _SENTENCE_END.finditer(text)))
        breaks = [True, *("\n" in text[end:start] for (_, end), (start, _) in pairwise(spans)), True]
        texts, spans = [text[start:end] for start, end in spans], [(offset + a, offset + b) for a, b in spans]
        return spans, Sentences(np.array(self.lengths(spans), np.float32) / ratio, np.array(breaks), texts)


def align(
    left: Measured, right: Measured, usual_ratio: float, longest: float = 1000, finest: bool = False
) -> list[Pair]:
    """Return pairs of passages that cover a source and its translation in order.

    `usual_ratio` is the usual number of translated letters for each letter of the source. A line of more than `longest`
    letters is cut into sentences even if it plainly matches. Texts are cut only where the alignment is beyond doubt,
    or with `finest` wherever it is likeliest.
    """
    search = partial(_search, left, right, finest=finest)
    own_ratio = (right.length + SLACK) / (left.length + SLACK)
    ratio = min(max(own_ratio, usual_ratio / _OWN_RATIO), usual_ratio * _OWN_RATIO)
    # A few lines say little about the text's own ratio, and would excuse their own gaps.
    ratio = usual_ratio * (ratio / usual_ratio) ** (len(left.lines) / (len(left.lines) + 4))
    if not left.lines or not right.lines:
        spans = [split.trim(text, 0, len(text)) or (0, 0) for text in (left.text, right.text)]
        return [Pair(spans[0], spans[1], left.length, right.length / ratio - left.length)]
    if lines := _plain_pairs(left, right, left.lines, right.lines, ratio):
        return [
            pair
            for line in lines
            for pair in (
                search(line.source, line.target, ratio)
                if abs(line.surplus) > _PLAIN_DIFFERENCE or line.length > longest
                else [line]
            )
        ]
    wholes = [(side.lines[0][0], side.lines[-1][1]) for side in (left, right)]
    pairs = search(wholes[0], wholes[1], ratio := math.sqrt(ratio * usual_ratio))
    # The totals cannot tell a terse translation from one with a gap, but the pairs can.
    if abs(math.log(offset := _typical_offset(pairs))) > _WORTH_ANOTHER_SEARCH:
        ratio = min(max(ratio * offset, usual_ratio / _OWN_RATIO), usual_ratio * _OWN_RATIO)
        return max(pairs, search(wholes[0], wholes[1], ratio), key=_evidence)
    return pairs


def _typical_offset(pairs: list[Pair]) -> float:
    """Return the factor by which most translated passages are longer than expected, or 1 if they are too few to say."""
    factors = [1 + pair.surplus / pair.length for pair in pairs if pair.length >= _TELLING_LETTERS and not pair.gap]
    return max(median(factors), 0.1) if len(factors) >= _TELLING_PAIRS else 1


def _evidence(pairs: list[Pair]) -> float:
    return sum(pair.evidence or 0 for pair in pairs)


def _plain_pairs(left: Measured, right: Measured, sources: list[Span], targets: list[Span], ratio: float) -> list[Pair]:
    """Return the spans paired one by one if their lengths show that they belong together, and otherwise nothing."""
    if len(sources) != len(targets):
        return []
    sides = zip(sources, targets, left.lengths(sources), right.lengths(targets), strict=True)
    pairs = [Pair(source, target, length, other / ratio - length) for source, target, length, other in sides]
    odd = [abs(pair.surplus) > 15 and abs(pair.deviation) > _PLAIN_DEVIATION for pair in pairs]
    # One odd line is that line's fault. Two near each other may be a line that was dropped, and one that was added.
    places = [place for place, is_odd in enumerate(odd) if is_odd]
    return [] if any(second - first < 8 for first, second in pairwise(places)) else pairs


def _search(left: Measured, right: Measured, source: Span, target: Span, ratio: float, finest: bool) -> list[Pair]:
    """Align two spans sentence by sentence, and return the stretches between the firm cuts, or between all cuts."""
    (source_spans, sources), (target_spans, targets) = left.sentences(source, 1), right.sentences(target, ratio)
    if sources.breaks.sum() == targets.breaks.sum() == 2:  # Within one line, the sentences often plainly match too.
        plain = _plain_pairs(left, right, source_spans, target_spans, ratio)
        if plain and all(abs(pair.deviation) < _PLAIN_DEVIATION / 1.5 for pair in plain):
            return plain
    before = [np.concatenate([[0], side.lengths.cumsum(dtype=float)]).tolist() for side in (sources, targets)]
    pairs, first, gap = [], Cut(0, 0, 0, True), 0.0
    for previous, cut in pairwise(_cuts(sources, targets)):
        if previous.target == cut.target:
            gap = max(gap, before[0][previous.source] - before[0][cut.source], key=abs)
        elif previous.source == cut.source:
            gap = max(gap, before[1][cut.target] - before[1][previous.target], key=abs)
        if cut.is_firm or finest:
            length = before[0][cut.source] - before[0][first.source]
            surplus = before[1][cut.target] - before[1][first.target] - length
            spans = _joined(source_spans, first.source, cut.source), _joined(target_spans, first.target, cut.target)
            pairs.append(Pair(*spans, length, surplus, gap, cut.score - first.score))
            first, gap = cut, 0.0
    return pairs


def _cuts(source: Sentences, target: Sentences) -> Iterator[Cut]:
    """Yield the cuts of the best alignment. Long texts are searched block by block, which keeps the time linear."""
    yield (start := Cut(0, 0, 0, True))
    while True:
        rows, columns = len(source.texts) - start.source, len(target.texts) - start.target
        if max(rows, columns) > _MOST_UNEQUAL * max(min(rows, columns), 10):
            yield Cut(len(source.texts), len(target.texts), start.score, True)
            return
        if not (is_last := rows * columns <= _LARGEST_SEARCH):
            share = math.sqrt(_LARGEST_SEARCH / (rows * columns)) / 2
            rows, reach = math.ceil(rows * share), math.ceil(2 * columns * share)
            ahead = target.part(start.target, start.target + reach)
            columns = max(1, likeliest_end(source.part(start.source, start.source + rows), ahead))
        block = source.part(start.source, start.source + rows), target.part(start.target, start.target + columns)
        for i, j, score, is_firm in best_cuts(*block)[1:]:
            yield (cut := Cut(start.source + i, start.target + j, start.score + score, is_firm))
        if is_last:
            return
        start = cut


def _joined(spans: list[Span], first: int, end: int) -> Span:
    """Return the span of these sentences. Without any, it is empty and lies where they would be."""
    if first < end:
        return spans[first][0], spans[end - 1][1]
    place = spans[first - 1][1] if first else spans[0][0]
    return place, place
