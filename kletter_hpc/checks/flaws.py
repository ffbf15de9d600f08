"""Turning findings into flaws: the stretches of a translation that have to be asked for again."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.text.split import Span

_LINE_CHARACTERS = 600
"""A flaw grows by up to so many characters on either side, to begin and end with a line of the source."""
_ENOUGH_EVIDENCE, _EVIDENCE_BESIDE_UNRELATED = 2.0, 15.0


class Flaw(NamedTuple):
    """A stretch of the source, the output for it, and its faults with the most telling first."""

    source: Span
    output: Span
    sure: list[str]
    doubts: list[str]

    @property
    def faults(self) -> list[str]:
        return [*self.sure, *self.doubts]


def flaws_of(comparison: Comparison, findings: Iterable[Finding]) -> list[Flaw]:
    """Return the flaws in order. What lies between them is a passage of the source with its right translation."""
    pairs, findings = comparison.pairs, [finding for finding in findings if finding.level is not Level.WARNING]
    if not findings:
        return []
    is_flawed = [False] * len(pairs)
    for first, end in {_widened(comparison, finding) for finding in findings}:
        is_flawed[first:end] = [True] * (end - first)
    # Beside unrelated text, a few passages may well match by chance.
    is_unrelated = any(each.name == "unrelated" for each in findings) or sum(pair.evidence or 0 for pair in pairs) < 0
    needed = _EVIDENCE_BESIDE_UNRELATED if is_unrelated else _ENOUGH_EVIDENCE
    for first, end in _ranges(is_flawed, False):
        # Where the search had to find the alignment, a stretch is kept only on evidence that it is aligned rightly.
        evidence = [pair.evidence for pair in pairs[first:end]]
        if None not in evidence and sum(filter(None, evidence)) < needed:
            is_flawed[first:end] = [True] * (end - first)
    ranges = _ranges(is_flawed, True)
    firsts, by_range = [first for first, _ in ranges], defaultdict(list)
    for finding in findings:
        by_range[bisect_right(firsts, finding.first) - 1].append(finding)
    return [_flaw(comparison, first, end, by_range[number]) for number, (first, end) in enumerate(ranges)]


def _widened(comparison: Comparison, finding: Finding) -> tuple[int, int]:
    """Return the pairs to ask again for: whole lines and, for a short doubt, the passage that introduces it."""
    pairs, text, first, end = comparison.pairs, comparison.source.text, finding.first, finding.end
    start, stop = pairs[first].source[0], pairs[end - 1].source[1]
    # Asked for by itself, an example sentence of an English lesson would be translated.
    is_short_doubt = finding.level is Level.DOUBT and stop - start < _LINE_CHARACTERS / 3
    if start == stop:
        first, end = max(0, first - 1), min(len(pairs), end + 1)
    elif first and is_short_doubt and start - pairs[first - 1].source[0] < _LINE_CHARACTERS:
        first -= 1

    def begins_line(place: int) -> bool:
        return place in (0, len(pairs)) or "\n" in text[pairs[place - 1].source[1] : pairs[place].source[0]]

    line_first, line_end = first, end
    while not begins_line(line_first) and start - pairs[line_first - 1].source[0] <= _LINE_CHARACTERS:
        line_first -= 1
    while not begins_line(line_end) and pairs[line_end].source[1] - stop <= _LINE_CHARACTERS:
        line_end += 1
    return line_first if begins_line(line_first) else first, line_end if begins_line(line_end) else end


def _ranges(flags: list[bool], wanted: bool) -> list[tuple[int, int]]:
    groups = (list(places) for flag, places in groupby(range(len(flags)), flags.__getitem__) if flag == wanted)
    return [(places[0], places[-1] + 1) for places in groups]


def _flaw(comparison: Comparison, first: int, end: int, findings: list[Finding]) -> Flaw:
    # A flaw at either end takes in the code blocks there too, which are in no pair.
    is_last = end == len(comparison.pairs)
    begin, stop = comparison.pairs[first], comparison.pairs[end - 1]
    source = begin.source[0] if first else 0, len(comparison.source.text) if is_last else stop.source[1]
    output = begin.target[0] if first else 0, len(comparison.output.text) if is_last else stop.target[1]
    sure, doubts = (
        list(dict.fromkeys(finding.name for finding in findings if finding.level is level))
        for level in (Level.SURE, Level.DOUBT)
    )
    return Flaw(source, output, sure, doubts)
