"""Finding dropped, added and unrelated passages from the alignment. This needs no knowledge of either language."""

import math
from collections import Counter
from collections.abc import Iterator

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.text.align import Pair

# Each pair of limits has one for a doubt, and one for a sure fault.
_GAP_LETTERS = 110, 190
_DEVIATIONS = 5.0, 7.0
_FEWEST_LETTERS = 90
"""A smaller difference is no fault, however unusual. Translators do shorten a headline or explain a name."""
_MOST_OF_IT = 0.65
_DROPPED_LINE_LETTERS = 50
_REPEATED_LINE_CHARACTERS = 60
_UNRELATED_EVIDENCE = -14, -20


def length_findings(comparison: Comparison) -> Iterator[Finding]:
    found = False
    for place, pair in enumerate(comparison.pairs):
        if abs(pair.surplus) >= _DROPPED_LINE_LETTERS and (level := _level(pair, comparison)):
            found |= level is Level.SURE
            yield Finding("addition" if pair.surplus > 0 else "omission", level, place, place + 1)
    yield from _repeated_lines(comparison)
    yield from _unrelated(comparison.pairs)
    if found:
        return
    source, output = comparison.source, comparison.output
    deviation = _total_deviation(comparison)
    lost_lines = deviation < -0.7 and len(output.lines) <= 0.6 * len(source.lines)
    if abs(deviation) > 1 or lost_lines or (not output.words and len(source.words) >= 3):
        level = Level.DOUBT if -1.15 < deviation < -1 and not lost_lines else Level.SURE
        yield comparison.everywhere("addition" if deviation > 1 else "omission", level)
    elif abs(deviation) > 0.7:
        yield comparison.everywhere("length", Level.WARNING)


def _total_deviation(comparison: Comparison) -> float:
    """Return how far the whole output's length is from the expected one, scaled so that -1 to 1 is acceptable.

    A negative value means too short. Short texts vary more, so they get more room.
    """
    slack = 4  # These extra letters keep a text of a word or two from giving an extreme ratio.
    source, output = comparison.source_letters, comparison.output_letters
    ratio, spread = math.log((output + slack) / (source * comparison.ratio + slack)), (source + slack) ** -0.5
    return ratio / (0.26 + 3.2 * spread if ratio < 0 else 0.36 + 3.4 * spread)


def _level(pair: Pair, comparison: Comparison) -> Level | None:
    # A gap that the rest of its pair makes up for is only a sentence that has moved.
    gap = abs(pair.gap) if pair.surplus * pair.gap > 0.3 * pair.gap**2 else 0
    deviation = abs(pair.deviation) if abs(pair.surplus) >= _FEWEST_LETTERS else 0
    is_large = abs(pair.surplus) >= _GAP_LETTERS[1] or pair.surplus < -_MOST_OF_IT * pair.length
    if gap >= _GAP_LETTERS[1] or (deviation >= _DEVIATIONS[1] and is_large and not gap):
        return Level.SURE
    is_lost_line = pair.target[0] == pair.target[1] and len(comparison.output.lines) < len(comparison.source.lines)
    return Level.DOUBT if gap >= _GAP_LETTERS[0] or deviation >= _DEVIATIONS[0] or is_lost_line else None


def _repeated_lines(comparison: Comparison) -> Iterator[Finding]:
    """Yield the pairs whose output occurs before, as the translation of a source with other words."""
    outputs = [comparison.output.body[slice(*pair.target)] for pair in comparison.pairs]
    if len(set(outputs)) == len(outputs):
        return
    counts, first_places = Counter(outputs), dict[str, int]()
    source = comparison.source
    copied = {*map(str.strip, source.lines), *(source.body[slice(*pair.source)] for pair in comparison.pairs)}
    for place, output in enumerate(outputs):
        if counts[output] > 1 and len(output) >= _REPEATED_LINE_CHARACTERS and output not in copied:
            first = first_places.setdefault(output, place)
            words, earlier = (comparison.passages[each][0].vocabulary for each in (place, first))
            if len(words & earlier) < 0.5 * len(words):
                yield from (Finding("addition", Level.SURE, each, each + 1) for each in (first, place))


def _unrelated(pairs: list[Pair]) -> Iterator[Finding]:
    """Yield the stretches in which the evidence speaks for unrelated text rather than a translation."""
    first, total, worst = 0, 0.0, (0.0, 0, 0)
    for place, pair in enumerate([*pairs, None]):
        is_gap = pair and abs(pair.surplus) > 0.7 * abs(pair.gap) > 0
        total += math.inf if not pair or pair.evidence is None else 0 if is_gap else pair.evidence
        worst = min(worst, (total, first, place + 1))
        if total >= 0:
            if worst[0] <= _UNRELATED_EVIDENCE[0]:
                yield Finding(
                    "unrelated", Level.SURE if worst[0] <= _UNRELATED_EVIDENCE[1] else Level.DOUBT, *worst[1:]
                )
            first, total, worst = place + 1, 0.0, (0.0, 0, 0)
