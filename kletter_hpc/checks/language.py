"""Checking that the output is in the target language. Words carried over from the source do not count against it."""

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
    """Finds untranslated text, English remarks, dialect and other languages in an output."""

    def __init__(self, source: Language, target: Language, english: Language, model: Path | None) -> None:
        self._source, self._target, self._model = source, target, model
        self._source_words = source.common_words - target.common_words - target.ambiguous_words
        self._english_words = english.common_words - target.common_words - target.ambiguous_words
        if model:
            load_identifier(model)  # A bad file should fail before an engine starts.

    def copies(self, source: Side, output: Side) -> bool:
        """Return whether much of the source's running text is untranslated. Names, code and citations do not count."""
        if self._source.code == self._target.code:
            return False
        untranslated = output.count(self._source_words)
        if self._source_words and (
            not untranslated or untranslated <= min(8, 0.2 * _count(source.words, self._source_words))
        ):
            return False
        phrases = shingles(source.sentence_words, 3)
        if self._source_words:
            if _count(source.sentence_words, self._source.common_words) < 0.1 * len(source.sentence_words):
                return False  # The source is a list of names, or is in another language.
            phrases = {phrase for phrase in phrases if not self._source.common_words.isdisjoint(phrase)}
        kept = phrases & shingles(output.words, 3)
        if len(kept) == len(phrases) >= 2 and len(source.sentence_words) >= 5:
            return output.length < 1.15 * source.length
        # Capitalised words are left out, since titles may stay untranslated.
        lower_case = set(filter(str.islower, re.findall(r"\w+", source.prose)))
        phrases = set(filter(lower_case.issuperset, phrases))
        return len(kept & phrases) >= max(6, min(0.2 * len(phrases), 25))

    def chatters(self, source: Side, output: Side) -> bool:
        """Return whether the output has English sentences that are not in the source."""
        if self._target.code == "en" or not self._target.common_words or output.count(self._english_words) < 5:
            return False
        new = shingles(output.words, 3) - shingles(source.words, 3)
        return sum(_count(list(phrase), self._english_words) >= 2 for phrase in new) >= 3 + len(output.words) // 100

    def in_dialect(self, source: Side, output: Side) -> bool:
        """Return whether the output has many words of a dialect of the target language."""
        markers = self._target.dialect_words & output.vocabulary
        markers -= source.vocabulary if len(markers) >= 2 else set()
        hits = _count(output.words, markers) if len(markers) >= 2 else 0
        return hits >= max(2, 0.04 * len(output.words))

    def other_language(self, source: Side, output: Side) -> str | None:
        """Return the code of another language that much of the output is in, or None if there is none."""
        if output.length < _FEWEST_LETTERS:
            return None
        windows = list(_windows(output.prose))
        found = [code for window in windows if (code := self._identify(source, window))]
        return max(sorted(set(found)), key=found.count) if len(found) > 0.35 * len(windows) else None

    def _identify(self, source: Side, window: str) -> str | None:
        """Return the language of a window of the output, or None if it is the target or cannot be told."""
        window_words = words(window)
        common_share = _count(window_words, self._target.common_words) / max(len(window_words), 1)
        if common_share >= 0.2 and not self._model:
            return None  # The common words settle it, many times faster than the identifier.
        new = [word for word in window_words if word not in source.vocabulary and not word.isdigit()]
        if len(new) < max(5, 0.5 * len(window_words)):
            return None
        found = load_identifier(self._model).languages(
            " ".join(window.lower().split() if window.isupper() else window.split())
        )
        best = next(iter(found), None)
        # Identifiers err on short, informal text, where a few common words of the target are the better sign.
        doubted = len(window_words) < 30 and common_share >= 0.1
        return None if best == self._target.code or doubted or found.get(self._target.code, 0) > 0.1 else best


def _windows(text: str) -> Iterator[str]:
    """Yield a few evenly spaced samples of the text."""
    count = max(1, min(_WINDOWS, round(len(text) / _WINDOW)))
    for number in range(count):
        start = number * len(text) // count
        yield text[start : min(start + 2 * _WINDOW, (number + 1) * len(text) // count)]
