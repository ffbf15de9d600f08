"""Cutting a source and its translation into matching windows that fit the teacher, the model that scores quality."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from kletter_hpc.text.align import Measured, align
from kletter_hpc.text.tokens import Counter

_LONGEST_LINE = 300
"""The letters of a line beyond which it is aligned sentence by sentence, so that windows can be filled evenly."""


class Window(NamedTuple):
    """A stretch of the source and its translation. One side is empty where the other has text with no counterpart."""

    source: str
    target: str

    @property
    def weight(self) -> int:
        return max(len(self.source), len(self.target))


class WindowCutter:
    """Packs aligned passages into windows."""

    def __init__(self, counter: Counter, fits: Callable[[int, int], bool], ratio: float) -> None:
        """Set up the cutter for one teacher and one pair of languages.

        `fits` says whether a source and a target with these token counts fit the teacher together. `ratio` is the usual
        number of translated letters for each letter of the source.
        """
        self._counter, self._fits, self._ratio = counter, fits, ratio

    def windows(self, source: str, target: str) -> list[Window]:
        """Return matching windows that cover both texts in order."""
        # The teacher sees for itself what is missing from a pair that it can read whole.
        if source.strip() and target.strip() and self._fit(source, target):
            return [Window(source.strip(), target.strip())]
        pairs = align(Measured(source), Measured(target), self._ratio, _LONGEST_LINE, finest=True)
        source_tokens = self._counter.count_each([source[slice(*pair.source)] for pair in pairs])
        target_tokens = self._counter.count_each([target[slice(*pair.target)] for pair in pairs])
        has_both = [all(counts) for counts in zip(source_tokens, target_tokens, strict=True)]
        windows: list[Window] = []
        first = 0
        while first < len(pairs):
            last, used = first, (source_tokens[first], target_tokens[first])
            while has_both[first] and last + 1 < len(pairs) and has_both[last + 1]:
                used = used[0] + source_tokens[last + 1] + 1, used[1] + target_tokens[last + 1] + 1
                if not self._fits(*used):
                    break
                last += 1
            start, end = pairs[first], pairs[last]
            windows += self._halved(
                Window(source[start.source[0] : end.source[1]], target[start.target[0] : end.target[1]])
            )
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


def weighted_score(windows: list[Window], scores: Iterator[float]) -> float:
    """Return the mean score of the windows, weighted by their length.

    `scores` has one value for each window with both sides. A window with an empty side scores 0.
    """
    total = sum(window.weight * next(scores) for window in windows if all(window))
    return total / sum(window.weight for window in windows)
