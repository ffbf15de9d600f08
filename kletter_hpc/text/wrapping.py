"""Handling paragraphs that were wrapped to a fixed width, as in old books and mail, so that lines end mid-sentence."""

import re
from itertools import pairwise

from kletter_hpc.text import split

_NARROWEST, _WIDEST = 45, 120
_BLOCK_START = re.compile(rf"{split.LINE_MARK}|\|")


def unwrapped(text: str) -> str:
    """Return the text with spaces for the line breaks of wrapped paragraphs. Every character keeps its offset."""
    pieces, position = [], 0
    for paragraph in split.paragraphs(text, (0, len(text))):
        lines = split.lines(text, paragraph)
        breaks = [
            (end, start)
            for (begin, end), (start, _) in pairwise(lines)
            if end - begin >= _NARROWEST and text[begin] not in "#|" and not _BLOCK_START.match(text, start)
        ]
        breaks_a_sentence = any(text[end - 1] not in ".!?:" and text[start].islower() for end, start in breaks)
        if breaks_a_sentence and all(end - begin <= _WIDEST for begin, end in lines):
            for end, start in breaks:
                pieces += [text[position:end], " " * (start - end)]
                position = start
    return "".join(pieces) + text[position:]


def wrapped_like(source: str, translation: str) -> str:
    """Return the translation with the source's line breaks, each at the space nearest to its relative position."""
    spaces = [match.start() for match in re.finditer(" ", translation)]
    breaks: dict[int, str] = {}
    for match in re.finditer(r"\s+", source):
        if match[0].splitlines() != [match[0]] and (free := [space for space in spaces if space not in breaks]):
            aim = match.start() * len(translation) / len(source)
            breaks[min(free, key=lambda space: abs(space - aim))] = match[0]
    return "".join(breaks.get(place, character) for place, character in enumerate(translation))
