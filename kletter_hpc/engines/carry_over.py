"""Carrying words and signs past a sentence-level model whose vocabulary cannot spell them, such as "Wałęsa" or "≤"."""

import re
import unicodedata
from collections.abc import Awaitable, Callable
from functools import cache
from itertools import count

import regex

from kletter_hpc.text import split
from kletter_hpc.text.split import Span

Translate = Callable[[list[str]], Awaitable[list[str]]]

_WORD_OR_SIGN = regex.compile(r"[\w\p{No}]+|\X")
_STAND_IN = re.compile(r"X\d+")
# The model does as well with a plain dash or quotation mark, and with nothing for a soft hyphen.
_PLAIN_FORMS = {"Pd": "-", "Pi": '"', "Pf": '"'}
_INVISIBLE = dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")


class Carrier:
    """Shows the model a stand-in, such as X1, for what it cannot spell, and puts the original into the translation."""

    def __init__(self, knows: Callable[[str], bool]) -> None:
        self._knows = cache(knows)

    async def translate(self, sentences: list[str], translate: Translate) -> list[str]:
        """Translate sentences with `translate`. One that loses a stand-in is translated again, piece by piece."""
        sentences = list(map(self._plain, sentences))
        masked = [_masked(sentence, self._unknown_spans(sentence)) for sentence in sentences]
        outputs = await _where_there_are_words([shown for shown, _ in masked], translate)
        results = [_unmasked(output, originals) for output, (_, originals) in zip(outputs, masked, strict=True)]
        return [
            await self._around_unknown(sentence, translate) if result is None else result
            for sentence, result in zip(sentences, results, strict=True)
        ]

    def _plain(self, sentence: str) -> str:
        unknown = (character for character in set(sentence) if not self._knows(character))
        forms = {each: _PLAIN_FORMS.get(unicodedata.category(each), each) for each in unknown}
        return unicodedata.normalize("NFC", sentence).translate(str.maketrans(forms | _INVISIBLE))

    def _unknown_spans(self, sentence: str) -> list[Span]:
        """Return the spans of the words and signs that the model cannot spell. Neighbours share one span."""
        # SentencePiece would turn 10² into 102.
        unknown = {each for each in set(sentence) if not self._knows(each) or unicodedata.category(each) == "No"}
        spans: list[Span] = []
        for match in _WORD_OR_SIGN.finditer(sentence) if unknown else ():
            if not unknown.isdisjoint(match[0]):
                is_neighbour = spans and not any(map(str.isalpha, sentence[spans[-1][1] : match.start()]))
                spans.append((spans.pop()[0] if is_neighbour else match.start(), match.end()))
        return [_with_touching_words(sentence, span) for span in spans]

    async def _around_unknown(self, sentence: str, translate: Translate) -> str:
        edges = [0, *(edge for span in self._unknown_spans(sentence) for edge in span), len(sentence)]
        spans = [span for pair in zip(edges[::2], edges[1::2], strict=True) if (span := split.trim(sentence, *pair))]
        return _replaced(sentence, spans, await _where_there_are_words([sentence[a:b] for a, b in spans], translate))


def _with_touching_words(sentence: str, span: Span) -> Span:
    """Widen a span over the digits that touch it, as in "≤5", which would otherwise run into the stand-in's number."""
    start, end = span
    while start and sentence[start - 1].isdigit():
        start -= 1
    while sentence[end : end + 1].isdigit():
        end += 1
    return start, end


def _masked(sentence: str, spans: list[Span]) -> tuple[str, dict[str, str]]:
    names = (name for number in count(1) if (name := f"X{number}") not in sentence)
    originals = {name: sentence[start:end] for (start, end), name in zip(spans, names, strict=False)}
    return _replaced(sentence, spans, list(originals)), originals


def _unmasked(output: str, originals: dict[str, str]) -> str | None:
    """Return the output with the originals in it, or None unless it has each stand-in exactly once."""
    if sorted(name for name in _STAND_IN.findall(output) if name in originals) != sorted(originals):
        return None
    return _STAND_IN.sub(lambda match: originals.get(match[0], match[0]), output)


def _replaced(text: str, spans: list[Span], replacements: list[str]) -> str:
    pieces, position = [], 0
    for (start, end), replacement in zip(spans, replacements, strict=True):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]


async def _where_there_are_words(texts: list[str], translate: Translate) -> list[str]:
    """Translate the texts that have a word, and copy the others, for which these models would invent a sentence."""
    places = [place for place, text in enumerate(texts) if any(map(str.isalpha, _STAND_IN.sub("", text)))]
    translations = dict(zip(places, await translate([texts[place] for place in places]), strict=True))
    return [translations.get(place, text) for place, text in enumerate(texts)]
