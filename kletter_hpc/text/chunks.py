"""Packing a text into chunks that fit a token budget."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from kletter_hpc.text import split
from kletter_hpc.text.split import Span
from kletter_hpc.text.tokens import Counter

_BREAK = re.compile(r"\n\s*|[.!?。]\s+")


class Chunk(NamedTuple):
    start: int
    end: int
    tokens: int


def pack(text: str, span: Span, limit: int, counter: Counter) -> list[Chunk]:
    """Pack a span greedily into chunks of at most `limit` tokens.

    A paragraph is cut into lines only if it does not fit, and likewise into sentences, words and characters.
    """
    width = max(1, limit // 4)  # A character is at most four tokens.

    def matches(pattern: str) -> Callable[[str, Span], list[Span]]:
        return lambda text, span: [match.span() for match in re.compile(pattern).finditer(text, *span)]

    words, letters = matches(rf"\S(?:.{{0,{width}}}\S)?(?!\S)|\S+"), matches(rf".{{1,{width}}}")
    pieces = list(_pieces(text, span, limit, counter, [split.paragraphs, split.lines, split.sentences, words, letters]))
    totals = [0, *accumulate(piece.tokens for piece in pieces)]
    chunks, first = [], 0
    while first < len(pieces):
        last = max(first, bisect_right(totals, totals[first] + limit) - 2)
        # Tokens merge where pieces meet, so the sum is only an estimate.
        while (tokens := counter.count(text[pieces[first].start : pieces[last].end])) > limit and last > first:
            last = first + (last - first) * limit // tokens
        chunks.append(Chunk(pieces[first].start, pieces[last].end, tokens))
        first = last + 1
    return chunks


def _pieces(
    text: str, span: Span, limit: int, counter: Counter, levels: list[Callable[[str, Span], list[Span]]]
) -> Iterator[Chunk]:
    """Yield the largest units of text that fit. Each one's token count includes the whitespace before it."""
    spans = levels[0](text, span)
    if len(spans) == 1 and len(levels) > 1 and spans[0][1] - spans[0][0] > 32 * limit:
        # A unit this long is very unlikely to fit, so it is split without being counted.
        yield from _pieces(text, spans[0], limit, counter, levels[1:])
        return
    starts = [span[0], *(end for _, end in spans)]
    counts = counter.count_each([text[start:end] for start, (_, end) in zip(starts, spans, strict=False)])
    for (start, end), tokens in zip(spans, counts, strict=True):
        if tokens > limit and len(levels) > 1:
            yield from _pieces(text, (start, end), limit, counter, levels[1:])
        else:
            yield Chunk(start, end, tokens)


def tail(text: str, limit: int, counter: Counter) -> str:
    """Return the end of a text in at most `limit` tokens, starting at a sentence or a word if one is near."""
    size = min(len(text), 5 * limit)
    while size and (tokens := counter.count(text[-size:])) > limit:
        size = size * limit * 19 // (tokens * 20)
    if size in (0, len(text)):
        return text[len(text) - size :]
    end = text[-size:]
    if sentence := _BREAK.search(end, 0, size // 2):
        return end[sentence.end() :]
    return end[end.find(" ", 0, size // 2) + 1 :]
