"""A source or its translation, in the forms that the checks need."""

from functools import cached_property

import regex

from kletter_hpc.text import protect
from kletter_hpc.text.scripts import letters
from kletter_hpc.text.words import latin_words

# In scripts without spaces, each character with its marks counts as a word.
_UNSPACED = r"\p{Han}\p{Hira}\p{Kana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[^\W{_UNSPACED}]+|\w\p{{M}}*")
_PHRASE_CHARACTERS = 12


def words(text: str) -> list[str]:
    """Return the words of a text in lower case. Combining marks belong to their word."""
    return latin_words(text, lower=True) or _WORD.findall(text.lower())


def shingles(sequence: list[str], size: int) -> set[tuple[str, ...]]:
    """Return every distinct run of `size` consecutive words."""
    return set(zip(*(sequence[i:] for i in range(size)), strict=False))


def phrase_size(sequence: list[str]) -> int:
    """Return how many of these words make a phrase that seldom recurs by chance: three, or more if they are short."""
    sample = sequence[:: len(sequence) // 50 + 1]
    return max(3, round(_PHRASE_CHARACTERS * len(sample) / max(sum(map(len, sample)), 1)) - 2)


class Side:
    """One side of a translation pair: the source or the output."""

    def __init__(self, text: str) -> None:
        self.text = text
        spans = list(protect.code_blocks(text))
        self.blocks = [text[start:end] for start, end in spans]
        self.body = protect.blanked(text, spans)
        """The text with spaces in place of its fenced code blocks."""

    @cached_property
    def prose(self) -> str:
        """Return the body without its protected parts, such as inline code, maths, URLs and tags."""
        return protect.words_only(self.body)

    @cached_property
    def words(self) -> list[str]:
        return words(self.prose)

    @cached_property
    def lower(self) -> str:
        return self.prose.lower().replace("’", "'")

    @cached_property
    def vocabulary(self) -> set[str]:
        return set(self.words)

    @cached_property
    def full_vocabulary(self) -> set[str]:
        """Return the words of the prose and of the protected parts."""
        return self.vocabulary.union(words(self.text))

    @cached_property
    def lines(self) -> list[str]:
        return [line for line in self.body.splitlines() if line.strip()]

    @cached_property
    def length(self) -> float:
        """Return the length of the prose in letters, weighted so that any script gives a similar length."""
        return letters(self.prose)
