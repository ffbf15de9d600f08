"""Cutting a source and its translation into matching windows that fit the teacher, the model that scores quality."""

from collections.abc import Callable, Iterator
from itertools import chain, groupby, pairwise
from typing import NamedTuple

from kletter_hpc.teachers.base import Score
from kletter_hpc.text.align import Measured, align
from kletter_hpc.text.split import Span
from kletter_hpc.text.tokens import Counter

_LETTERS_PER_TOKEN, _CHARACTERS_PER_TOKEN = 3.0, 5.0
"""Few texts have fewer letters than the first, or more characters than the second, in a multilingual token."""
_SMALL_GAP = 100
"""A gap with fewer characters counts in a document's mean only. It is too often the aligner's doing to be its worst."""


class Shape(NamedTuple):
    """What is needed of a window to combine its score with others."""

    weight: int
    has_both_sides: bool


class Window(NamedTuple):
    """A stretch of the source and its translation. One side is empty where the other has text with no counterpart."""

    source: str
    target: str
    source_ids: list[int]
    target_ids: list[int]

    @property
    def shape(self) -> Shape:
        return Shape(max(len(self.source), len(self.target)), bool(self.source and self.target))


class _Passage(NamedTuple):
    spans: tuple[Span, Span]
    ids: tuple[list[int], list[int]]

    @property
    def has_both_sides(self) -> bool:
        return all(start < end for start, end in self.spans)


class WindowCutter:
    """Packs aligned passages into windows. It tokenizes each passage once, and the teacher is given those tokens."""

    def __init__(self, tokenizer: Counter, fits: Callable[[int, int], bool], ratio: float) -> None:
        """Set up the cutter for one teacher and one pair of languages.

        `fits` says whether a source and a target with these token counts fit the teacher together. `ratio` is the usual
        number of translated letters for each letter of the source.
        """
        self._encode, self._fits, self._ratio = tokenizer.encode_each, fits, ratio
        tokens_per_side = next((count for count in range(1, 100_000) if not fits(count, count)), 100_000)
        self._longest_line = _LETTERS_PER_TOKEN * tokens_per_side
        self._longest_whole = 2 * _CHARACTERS_PER_TOKEN * tokens_per_side

    def windows(self, source: str, target: str) -> list[Window]:
        """Return matching windows that cover both texts in order."""
        source, target = source.strip(), target.strip()
        if not source or not target:
            return [Window(source, target, [], [])]
        # The teacher sees for itself what is missing from a pair that it can read whole.
        if len(source) + len(target) < self._longest_whole and self._is_fit(whole := self._window(source, target)):
            return [whole]
        pairs = align(Measured(source), Measured(target), self._ratio, self._longest_line, finest=True)
        ids = self._encode(
            [side for each in pairs for side in (source[slice(*each.source)], target[slice(*each.target)])]
        )
        passages = [_Passage((each.source, each.target), (ids[2 * i], ids[2 * i + 1])) for i, each in enumerate(pairs)]
        windows: list[Window] = []
        # Neighbours with a gap on the same side make one gap.
        for _, run in groupby(passages, lambda passage: [start < end for start, end in passage.spans]):
            for group in self._packed(list(run)):
                windows += self._halved(self._joined(source, target, group))
        return windows

    def _packed(self, passages: list[_Passage]) -> list[list[_Passage]]:
        """Group passages into as few windows as they need, of like length, so that no short rest is scored alone."""
        if not passages[0].has_both_sides:
            return [passages]
        count = len(self._filled(passages, float("inf")))
        return self._filled(passages, sum(len(ids) for passage in passages for ids in passage.ids) / count)

    def _filled(self, passages: list[_Passage], aim: float) -> list[list[_Passage]]:
        """Group passages in order. A window ends when it is full, or when all so far have `aim` tokens on average."""
        groups: list[list[_Passage]] = []
        source_tokens = target_tokens = before = 0
        for passage in passages:
            left, right = map(len, passage.ids)
            source_tokens, target_tokens = source_tokens + left, target_tokens + right
            if not groups or before >= aim * len(groups) or not self._fits(source_tokens, target_tokens):
                groups.append([])
                source_tokens, target_tokens = left, right
            groups[-1].append(passage)
            before += left + right
        return groups

    def _joined(self, source: str, target: str, group: list[_Passage]) -> Window:
        texts = [text[group[0].spans[side][0] : group[-1].spans[side][1]] for side, text in enumerate((source, target))]
        # Tokens can be joined only across white space, which Chinese, for one, lacks between its sentences.
        if any(a.spans[side][1] == b.spans[side][0] for a, b in pairwise(group) for side in (0, 1)):
            return self._window(*(text.strip() for text in texts))
        source_ids, target_ids = (list(chain.from_iterable(each.ids[side] for each in group)) for side in (0, 1))
        return Window(texts[0], texts[1], source_ids, target_ids)

    def _window(self, source: str, target: str) -> Window:
        return Window(source, target, *self._encode([source, target]))

    def _is_fit(self, window: Window) -> bool:
        return self._fits(len(window.source_ids), len(window.target_ids))

    def _halved(self, window: Window) -> Iterator[Window]:
        """Yield the window, cut near the middle of both sides until each piece fits."""
        source, target = window.source, window.target
        if not source or not target or self._is_fit(window):
            yield window
            return
        a, b = (text.rfind(" ", len(text) // 4, len(text) // 2) + 1 or len(text) // 2 for text in (source, target))
        yield from self._halved(self._window(source[:a].strip(), target[:b].strip()))
        yield from self._halved(self._window(source[a:].strip(), target[b:].strip()))


def combine(shapes: list[Shape], scores: Iterator[float]) -> Score:
    """Return a document's scores. `scores` has one for each window with both sides, and the others score 0."""
    scored = [(shape, next(scores) if shape.has_both_sides else 0.0) for shape in shapes]
    mean = sum(shape.weight * score for shape, score in scored) / max(sum(shape.weight for shape in shapes), 1)
    telling = [score for shape, score in scored if shape.has_both_sides or shape.weight >= _SMALL_GAP]
    return Score(mean, min([mean, *telling]))
