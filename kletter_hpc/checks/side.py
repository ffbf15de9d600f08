"""A source or its translation, in the forms that the checks need."""

import re
from functools import cached_property

from kletter_hpc.text import protect
from kletter_hpc.text.words import beyond_ascii, latin_words

# In scripts without spaces, each character counts as a word.
_WIDE = "\u2e80-\u9fff\uf900-\ufaff"
_WORD_OR_WIDE = re.compile(rf"[^\W{_WIDE}]+|[{_WIDE}]")
_ANY_WIDE = re.compile("[\u2e80-\ufaff]")
_CITATION = re.compile(r"\b[A-Z]\.[,) ]|\bpp?\. ?\d|\b(?:doi|ISBN|Retrieved|et al|[Vv]ol)\b|\d\(\d+\)")
_YEAR = re.compile(r"\b(?:1[89]|20)\d\d\b")


def words(text: str) -> list[str]:
    """Return the words of a text in lower case."""
    return latin_words(text, lower=True) or _WORD_OR_WIDE.findall(text.lower())


def shingles(sequence: list[str], size: int) -> set[tuple[str, ...]]:
    """Return every distinct run of `size` consecutive words."""
    return set(zip(*(sequence[i:] for i in range(size)), strict=False))


class Side:
    """One side of a translation pair: the source or the output."""

    def __init__(self, text: str) -> None:
        self.text = text
        spans = list(protect.code_blocks(text))
        self.blocks = [text[start:end] for start, end in spans]
        self.body = "\n".join(text[a:b] for a, b in protect.between(text, spans)) if spans else text
        """The text without its fenced code blocks."""
        self.prose = protect.words_only(self.body)
        """The body without inline code, maths, URLs, tags and e-mail addresses."""
        self.words = words(self.prose)

    @cached_property
    def lower(self) -> str:
        return self.prose.lower().replace("’", "'")

    @cached_property
    def vocabulary(self) -> set[str]:
        return set(self.words)

    def count(self, among: frozenset[str]) -> int:
        """Return how many of the text's words are in `among`. This is fast only if few of them are."""
        return sum(map(self.words.count, self.vocabulary & among))

    @cached_property
    def lines(self) -> list[str]:
        return [line for line in self.body.splitlines() if line.strip()]

    @cached_property
    def length(self) -> float:
        """Return the number of letters and digits in the prose, weighted so that any script gives a similar length."""
        letters = "".join(self.words)
        if not _ANY_WIDE.search(beyond_ascii(letters)):
            return len(letters)
        return (
            len(letters) + 2 * len(re.findall("[\u3400-\u9fff]", letters)) + len(re.findall("[\uac00-\ud7af]", letters))
        )

    @cached_property
    def sentence_words(self) -> list[str]:
        """Return the words outside lines of code and citations, which a good translation leaves as they are."""
        kept = (
            line for line in self.prose.splitlines() if not protect.looks_like_code(line) and not _is_citation(line)
        )
        return words("\n".join(kept))


def _is_citation(line: str) -> bool:
    return len(line) < 400 and bool(_YEAR.search(line) and _CITATION.search(line))
