"""Whether the output is in the target language. What it carries over from the source is not held against it."""

import re
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.checks.side import Side, shingles, words
from kletter_hpc.text.langid import load_identifier
from kletter_hpc.text.languages import Language

_WINDOW, _WINDOWS = 300, 8
_FEWEST_LETTERS = 30


def _count(sequence: list[str], among: frozenset[str]) -> int:
    return sum(map(among.__contains__, sequence))


class LanguageCheck:
    def __init__(self, source: Language, target: Language, english: Language, model: Path | None) -> None:
        self._source, self._target, self._model = source, target, model
        self._source_words = source.common_words - target.common_words - target.ambiguous_words
        self._english_words = english.common_words - target.common_words - target.ambiguous_words
        if model:
            load_identifier(model)  # a bad file should fail before an engine starts

    def copies(self, source: Side, output: Side) -> bool:
        """Much of the source's running text stands untranslated. Names, code and citations may."""
        if self._source.code == self._target.code:
            return False
        left = output.count(self._source_words)
        if self._source_words and (not left or left <= min(8, 0.2 * _count(source.words, self._source_words))):
            return False
        phrases = shingles(source.sentence_words, 3)
        if self._source_words:
            if _count(source.sentence_words, self._source.common_words) < 0.1 * len(source.sentence_words):
                return False  # a list of names, or a text in another language
            phrases = {phrase for phrase in phrases if not self._source.common_words.isdisjoint(phrase)}
        kept = phrases & shingles(output.words, 3)
        if len(kept) == len(phrases) >= 2 and len(source.sentence_words) >= 5:
            return output.length < 1.15 * source.length
        running = set(filter(str.islower, re.findall(r"\w+", source.prose)))  # titles have capitals
        phrases = set(filter(running.issuperset, phrases))
        return len(kept & phrases) >= max(6, min(0.2 * len(phrases), 25))

    def chatters(self, source: Side, output: Side) -> bool:
        """English sentences that the source does not hold."""
        if self._target.code == "en" or not self._target.common_words or output.count(self._english_words) < 5:
            return False
        new = shingles(output.words, 3) - shingles(source.words, 3)
        return sum(_count(list(phrase), self._english_words) >= 2 for phrase in new) >= 3 + len(output.words) // 100

    def in_dialect(self, source: Side, output: Side) -> bool:
        markers = self._target.dialect_words & output.vocabulary
        markers -= source.vocabulary if len(markers) >= 2 else set()
        hits = _count(output.words, markers) if len(markers) >= 2 else 0
        return hits >= max(2, 0.04 * len(output.words))

    def other_language(self, source: Side, output: Side) -> str | None:
        """The language of much of the output, if that is not the target."""
        if output.length < _FEWEST_LETTERS:
            return None
        windows = list(_windows(output.prose))
        found = [code for window in windows if (code := self._identify(source, window))]
        return max(sorted(set(found)), key=found.count) if len(found) > 0.35 * len(windows) else None

    def _identify(self, source: Side, window: str) -> str | None:
        own = words(window)
        common = _count(own, self._target.common_words) / max(len(own), 1)
        if common >= 0.2 and not self._model:
            return None  # plain to see, and many times quicker
        new = [word for word in own if word not in source.vocabulary and not word.isdigit()]
        if len(new) < max(5, 0.5 * len(own)):
            return None
        found = load_identifier(self._model).languages(
            " ".join(window.lower().split() if window.isupper() else window.split())
        )
        best = next(iter(found), None)
        # Identifiers err on short, informal text, where a few of the target's own words are the better sign.
        doubted = len(own) < 30 and common >= 0.1
        return None if best == self._target.code or doubted or found.get(self._target.code, 0) > 0.1 else best


def _windows(text: str) -> Iterator[str]:
    count = max(1, min(_WINDOWS, round(len(text) / _WINDOW)))
    for number in range(count):
        start = number * len(text) // count
        yield text[start : min(start + 2 * _WINDOW, (number + 1) * len(text) // count)]
