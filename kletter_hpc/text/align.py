"""Cutting a source and its translation into matching windows that fit the teacher, the model that scores quality."""

import re
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from kletter_hpc.text import split
from kletter_hpc.text.split import Span
from kletter_hpc.text.tokens import Counter

# Each step maps (source sentences, target sentences) to a cost. The costs are Gale and Church's priors, with gaps a
# little likelier.
_STEPS = {(1, 1): 0.0, (1, 2): 2.5, (2, 1): 2.5, (2, 2): 4.5, (1, 3): 5.0, (3, 1): 5.0, (1, 0): 5.0, (0, 1): 5.0}
_LONGER_GAP = 1.5
_VARIANCE = 6.8
_BAND = 25
_ANCHOR = re.compile(r"\d+|\b[^\W\d]{4}")


class Window(NamedTuple):
    """A stretch of the source and its translation. One side is empty where the other has text with no counterpart."""

    source: str
    target: str

    @property
    def weight(self) -> int:
        return max(len(self.source), len(self.target))


class Aligner:
    """Aligns sentences in the manner of Gale and Church, and packs them into windows."""

    def __init__(self, counter: Counter, fits: Callable[[int, int], bool], ratio: float) -> None:
        """Set up the aligner for one teacher and one pair of languages.

        `fits` says whether a source and a target with these token counts fit the teacher together. `ratio` is the usual
        number of translated characters per source character.
        """
        self._counter, self._fits, self._ratio = counter, fits, ratio

    def windows(self, source: str, target: str) -> list[Window]:
        """Return matching windows that cover both texts in order."""
        # The teacher sees for itself what is missing from a pair that it can read whole.
        if source.strip() and target.strip() and self._fit(source, target):
            return [Window(source.strip(), target.strip())]
        # A bead is a source span and the target span that translates it. Either may be None.
        beads = [bead for a, b in self._lines(source, target) for bead in self._sentences(source, target, a, b)]
        tokens = [
            self._counter.count_each([_joined(text, bead[i], bead[i]) for bead in beads])
            for i, text in enumerate((source, target))
        ]
        windows: list[Window] = []
        first = 0
        while first < len(beads):
            last, used = first, (tokens[0][first], tokens[1][first])
            while all(beads[first]) and last + 1 < len(beads) and all(beads[last + 1]):
                used = used[0] + tokens[0][last + 1] + 1, used[1] + tokens[1][last + 1] + 1
                if not self._fits(*used):
                    break
                last += 1
            window = Window(
                _joined(source, beads[first][0], beads[last][0]), _joined(target, beads[first][1], beads[last][1])
            )
            windows += self._halved(window)
            first = last + 1
        return windows

    def _fit(self, source: str, target: str) -> bool:
        return len(source) + len(target) < 20_000 and self._fits(*self._counter.count_each([source, target]))

    def _halved(self, window: Window) -> Iterator[Window]:
        """Yield the window, cut near the middle of both sides until each piece fits."""
        if not all(window) or self._fit(*window) or min(map(len, window)) < 2:
            yield window
            return
        a, b = (text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2 for text in window)
        yield from self._halved(Window(window.source[:a].strip(), window.target[:b].strip()))
        yield from self._halved(Window(window.source[a:].strip(), window.target[b:].strip()))

    def _lines(self, source: str, target: str) -> list[tuple[list[Span], list[Span]]]:
        """Return groups of lines to align: one pair at a time if the lines clearly match, and otherwise all at once."""
        a, b = split.lines(source, (0, len(source))), split.lines(target, (0, len(target)))
        if len(a) == len(b):
            mismatched = sum(self._length_cost(x[1] - x[0], y[1] - y[0]) > 4 for x, y in zip(a, b, strict=True))
            if mismatched <= 0.2 * len(a):
                return [([x], [y]) for x, y in zip(a, b, strict=True)]
        return [(a, b)]

    def _sentences(self, source: str, target: str, *lines: list[Span]) -> list[tuple[Span | None, Span | None]]:
        """Return the aligned sentences of a group of lines, as pairs of spans."""
        a, b = (
            [s for line in spans for s in split.sentences(text, line)]
            for text, spans in zip((source, target), lines, strict=True)
        )
        path = self._best_path([source[slice(*s)] for s in a], [target[slice(*s)] for s in b])
        return [
            ((a[i][0], a[k - 1][1]) if k > i else None, (b[j][0], b[m - 1][1]) if m > j else None)
            for (i, j), (k, m) in zip(path, path[1:], strict=False)  # noqa: RUF007
        ]

    def _best_path(self, a: list[str], b: list[str]) -> list[tuple[int, int]]:
        """Return the cheapest alignment, as the number of sentences of each side that are used up after each step.

        The cost depends on the sentences' lengths, and on the numbers and word beginnings that both sides share.
        """
        ends = [list(accumulate(map(len, side), initial=0)) for side in (a, b)]
        anchors = [[set(_ANCHOR.findall(sentence.lower())) for sentence in side] for side in (a, b)]
        below, above = _BAND + max(0, len(a) - len(b)), _BAND + max(0, len(b) - len(a))
        best: dict[tuple[int, int], tuple[float, tuple[int, int]]] = {(0, 0): (0, (0, 0))}
        for i in range(len(a) + 1):
            for j in range(max(0, i - below), min(len(b), i + above) + 1):
                options = []
                for (m, n), cost in _STEPS.items():
                    if (before := best.get((i - m, j - n))) is None:
                        continue
                    if m and n:
                        shared = set().union(*anchors[0][i - m : i]) & set().union(*anchors[1][j - n : j])
                        cost += self._length_cost(ends[0][i] - ends[0][i - m], ends[1][j] - ends[1][j - n]) - min(
                            len(shared), 3 * min(m, n)
                        )
                    elif before[1] == (m, n):
                        cost = _LONGER_GAP  # Extending a gap is cheap, since omitted text is usually in one piece.
                    options.append((before[0] + cost, (m, n)))
                if options:
                    best[i, j] = min(options)
        path = [(len(a), len(b))]
        while path[-1] != (0, 0):
            m, n = best[path[-1]][1]
            path.append((path[-1][0] - m, path[-1][1] - n))
        return path[::-1]

    def _length_cost(self, source: int, target: int) -> float:
        scaled = target / self._ratio
        return (scaled - source) ** 2 / (_VARIANCE * (source + scaled) + 20)


def _joined(text: str, first: Span | None, last: Span | None) -> str:
    return text[first[0] : last[1]] if first and last else ""


def weighted_score(windows: list[Window], scores: Iterator[float]) -> float:
    """Return the mean score of the windows, weighted by their length.

    `scores` has one value for each window with both sides. A window with an empty side scores 0.
    """
    total = sum(window.weight * next(scores) for window in windows if all(window))
    return total / sum(window.weight for window in windows)
