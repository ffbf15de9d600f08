"""Finding paragraphs, lines and sentences as spans: (start, end) offsets with only whitespace between them."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

Span = tuple[int, int]

LINE_MARK = r"(?:#{1,6}|[-*+•>]|\d{1,3}[.)])\s"
"""A pattern for the mark that begins a heading, a list item or a quotation."""
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_LINE_END = re.compile(r"[\n\r\u2028\u2029]")
# blingfire needs some forty bytes of memory per character.
_WINDOW = 100_000


def trim(text: str, start: int, end: int) -> Span | None:
    """Return the span without the whitespace at its ends, or None if it is blank."""
    piece = text[start:end]
    stripped = piece.lstrip()
    start += len(piece) - len(stripped)
    return (start, start + len(stripped.rstrip())) if stripped else None


def cut(text: str, span: Span, positions: Iterable[int]) -> list[Span]:
    """Cut a span at the given positions, and return the trimmed pieces that are not blank."""
    edges = [span[0], *positions, span[1]]
    return [piece for start, end in pairwise(edges) if (piece := trim(text, start, end))]


def paragraphs(text: str, span: Span) -> list[Span]:
    return cut(text, span, (match.end() for match in _BLANK_LINE.finditer(text, *span)))


def lines(text: str, span: Span) -> list[Span]:
    return cut(text, span, (match.end() for match in _LINE_END.finditer(text, *span)))


def sentences(text: str, span: Span) -> list[Span]:
    """Return the sentences of a span. It should be a single line, since blingfire ends no sentence at a newline."""
    return cut(text, span, _sentence_starts(text, *span))


@cache
def splitter() -> str:
    """Return the name of the sentence splitter to use. blingfire installs anywhere, but runs only on x86-64."""
    try:
        import blingfire  # noqa: F401
    except ImportError, OSError:
        return "sentencex"
    return "blingfire"


def _sentence_starts(text: str, start: int, end: int) -> Iterator[int]:
    while start < end:
        window = text[start : min(end, start + _WINDOW)].replace("\0", " ")
        found = _offsets(window)[1:] if window.strip() else []
        yield from (start + offset for offset in found)
        if start + _WINDOW >= end:
            return
        # The window's last sentence may go on, so the next window begins with it.
        start += found[-1] if found else _WINDOW


def _offsets(text: str) -> list[int]:
    if splitter() == "blingfire":
        import blingfire

        return [start for start, _ in blingfire.text_to_sentences_and_offsets(text)[1]]
    import sentencex

    plain = re.sub(r"\s", " ", text)  # sentencex panics on some wide spaces.
    return [sentence["start_index"] for sentence in sentencex.get_sentence_boundaries("en", plain)]
