"""Estimating the share of duplicates in a corpus that is not deduplicated.

A sample of rows would hide them, since it seldom holds two copies of a text. So texts are sampled by their hash, with
all their copies: each task counts the copies of those with the lowest hashes, and the counts are merged.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

_TEXTS = 2048

CountedText = tuple[int, int, int]
"""A text's hash, its tokens and the number of its copies."""


class DuplicateShare(NamedTuple):
    """The shares of the rows and of the tokens that repeat an earlier text."""

    rows: float
    tokens: float


class TextSample:
    """The texts with the lowest hashes, each with the number of its copies."""

    def __init__(self, texts: Iterable[CountedText] = ()) -> None:
        self._texts: dict[int, tuple[int, int]] = {}
        self._highest = 1 << 64
        self.update(texts)

    def add(self, hash: int, tokens: int, copies: int = 1) -> None:
        if hash <= self._highest:
            self._texts[hash] = tokens, copies + self._texts.get(hash, (0, 0))[1]
            if len(self._texts) > 2 * _TEXTS:
                self._texts = dict(sorted(self._texts.items())[:_TEXTS])
                self._highest = max(self._texts)

    def update(self, texts: Iterable[CountedText]) -> None:
        for text in texts:
            self.add(*text)

    def table(self) -> list[CountedText]:
        return [(hash, *counts) for hash, counts in sorted(self._texts.items())[:_TEXTS]]


def duplicate_share(texts: list[CountedText], rows: int, tokens: int) -> DuplicateShare:
    """Return the duplicates' share of a corpus with so many rows and tokens, given the table of its TextSample."""
    sampled_share = texts[-1][0] / 2**64 if len(texts) == _TEXTS else 1

    def share(sizes: list[int], total: int) -> float:
        with_copies = sum(size * copies for size, (_, _, copies) in zip(sizes, texts, strict=True))
        # The sample may lack a text with millions of copies, or have one by chance. It then does not fit the total.
        expected = sampled_share * total
        fits = abs(with_copies - expected) <= 3 * math.hypot(*sizes) * expected / max(sum(sizes), 1)
        return max(0, 1 - sum(sizes) / max(with_copies if fits else expected, 1))

    return DuplicateShare(share([1] * len(texts), rows), share([size for _, size, _ in texts], tokens))
