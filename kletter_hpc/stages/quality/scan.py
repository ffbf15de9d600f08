"""A batch of texts as arrays of characters and word hashes, so that no feature needs a loop in Python."""

import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

LOWER, UPPER, DIGIT, SPACE, NEWLINE, PUNCTUATION, OTHER = range(7)
_CLASSES = 8
_LONGEST = 200_000
_MIX = np.uint64(0x9E3779B97F4A7C15)

Hashes = NDArray[np.uint64]
Floats = NDArray[np.floating]


def mix(values: Hashes) -> Hashes:
    """Return the values with their bits scrambled, as a step of hashing."""
    values = (values ^ (values >> np.uint64(31))) * _MIX
    return values ^ (values >> np.uint64(29))


@cache
def _tables() -> tuple[NDArray[np.uint8], Hashes]:
    """Return two tables by code point: each character's class, and a hash of it that ignores case."""
    kinds = {"Lu": UPPER, "Nd": DIGIT, "Zs": SPACE}, {"L": LOWER, "M": LOWER, "P": PUNCTUATION}
    characters = [chr(code) for code in range(1 << 16)]
    classes = np.array(
        [kinds[0].get(c, kinds[1].get(c[0], OTHER)) for c in map(unicodedata.category, characters)], np.uint8
    )
    classes[[ord("\t"), ord("\r")]], classes[ord("\n")] = SPACE, NEWLINE
    lower = np.array([ord(character.lower()[0]) for character in characters], np.uint64)
    return classes, mix(mix(lower + np.uint64(1)))


class Scan:
    """The character classes and hashed tokens of a batch of texts. `owners` gives the index of each token's text."""

    def __init__(self, texts: Sequence[str]) -> None:
        # A text past this length is judged by its two ends, which bounds memory.
        texts = [t if len(t) <= _LONGEST else f"{t[: _LONGEST // 2]} {t[-_LONGEST // 2 :]}" for t in texts]
        self.texts, self.size = texts, len(texts)
        self.lengths = np.array([len(text) for text in texts])
        joined = " " + " ".join(texts) + " "
        codes = np.minimum(np.frombuffer(joined.encode("utf-32-le", "replace"), np.uint32), 0xFFFF).astype(np.intp)
        class_table, number_table = _tables()
        classes, numbers = class_table.take(codes), number_table.take(codes)
        starts = np.cumsum(self.lengths + 1) - self.lengths
        owners = np.repeat(np.arange(self.size) * _CLASSES, self.lengths + 1)
        self.classes = np.bincount(owners + classes[1:], minlength=self.size * _CLASSES).reshape(-1, _CLASSES)
        self.classes[:, SPACE] -= 1  # The space that joins the texts does not count.

        # A token is a word, or one mark of punctuation. Its hash is the sum over its pairs of characters.
        in_word = classes <= DIGIT
        numbers[1:] *= np.where(in_word[:-1] & in_word[1:], numbers[:-1] >> np.uint64(7), np.uint64(1))
        marks = classes >= PUNCTUATION
        first = np.flatnonzero(marks[1:] | (in_word[1:] & ~in_word[:-1])) + 1
        last = np.flatnonzero(marks[:-1] | (in_word[:-1] & ~in_word[1:]))
        sums = np.cumsum(numbers)
        self.tokens: Hashes = mix(sums[last] - sums[first - 1])
        self.token_lengths = last - first + 1
        self.token_classes = classes[first]
        self.is_word = self.token_classes <= DIGIT
        self.owners = np.repeat(np.arange(self.size), np.diff(np.searchsorted(first, starts), append=len(first)))

    def per_text(self, owners: NDArray[np.integer], values: NDArray[np.generic] | None = None) -> Floats:
        """Return for each text how often its index is in `owners`, or the sum of the matching `values`."""
        return np.bincount(owners, values, self.size).astype(np.float64)

    def grams(self, size: int, *, words_only: bool = False) -> tuple[Hashes, NDArray[np.intp]]:
        """Return the hash of each run of `size` tokens, and the index of the text that it is in."""
        tokens, owners = (
            (self.tokens[self.is_word], self.owners[self.is_word]) if words_only else (self.tokens, self.owners)
        )
        count = max(len(tokens) - size + 1, 0)
        hashes = tokens[:count]
        for offset in range(1, size):
            hashes = mix(hashes * _MIX + tokens[offset : offset + count])
        within = owners[:count] == owners[size - 1 : size - 1 + count]
        return hashes[within], owners[:count][within]

    def repetition(self, size: int) -> tuple[Floats, Floats, Floats]:
        """Return three counts per text: its runs of `size` words, the distinct ones, and the commonest one's copies."""
        hashes, owners = self.grams(size, words_only=True)
        keys = np.sort((owners.astype(np.uint64) << np.uint64(40)) | (hashes >> np.uint64(24)))
        firsts = np.flatnonzero(np.diff(keys, prepend=~keys[:1]))
        distinct_owners, commonest = (keys[firsts] >> np.uint64(40)).astype(np.intp), np.zeros(self.size, np.intp)
        np.maximum.at(commonest, distinct_owners, np.diff(firsts, append=len(keys)))
        return self.per_text(owners), self.per_text(distinct_owners), commonest.astype(np.float64)
