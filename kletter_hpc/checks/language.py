"""Checking that the output is in the target's script and language. Words from the source do not count against it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.side import Side, words
from kletter_hpc.text.langid import close_relatives, load_identifier
from kletter_hpc.text.languages import Language
from kletter_hpc.text.scripts import letters, script_of
from kletter_hpc.text.words import beyond_ascii

_FOREIGN_LETTERS = 2.5
"""A Greek letter or two are a symbol. Three letters of an alphabet, or one Chinese character, are a word."""
_HANJA_GLOSS = re.compile(r"\([^()\n]{1,20}\)|(?<![^\W가-힣])[\u4e00-\u9fff](?![\u4e00-\u9fff])")
_SAMPLE_LETTERS, _WINDOW_LETTERS, _FEWEST_LETTERS, _SURE_LETTERS = 100, 240, 30, 80
_CONFIRMING_CHARACTERS = 1000
_WITHOUT_COMMON_WORDS = b"\0" * 24
_SHORT_WORD = 2
_NO_LANGUAGE = ("zxx", "und")


class LanguageCheck:
    """Finds foreign scripts, other languages and dialect in an output."""

    def __init__(self, source: Language, target: Language, model: Path | None) -> None:
        self._source, self._target, self._model = source, target, model
        self._accepted = close_relatives(target.code)
        if model:
            load_identifier(model)  # A bad file should fail before an engine starts.

    def findings(self, comparison: Comparison) -> Iterator[Finding]:
        others = list(self._other_languages(comparison))
        yield from others
        if self._foreign_letters(comparison.output.text):
            has_own_script = self._target.scripts or _main_script(comparison.output.prose)
            known = {place for finding in others for place in range(finding.first, finding.end)}
            found = comparison.in_passages("foreign_script", Level.SURE, self._has_foreign_script)
            yield from (finding for finding in found if has_own_script and finding.first not in known)
        yield from comparison.locate("wrong_language", Level.SURE, self._is_in_dialect)

    def is_target(self, text: Side) -> bool:
        """Return whether a text is in the target language."""
        if self._target.common_words and len(self._target.common_words & text.vocabulary) < 2:
            return False
        return self.is_identified(text.prose)

    def is_identified(self, text: str) -> bool:
        return load_identifier(self._model).likeliest(text[:_CONFIRMING_CHARACTERS]) in self._accepted

    def _foreign_letters(self, text: str) -> set[str]:
        """Return the letters of scripts that the target does not use. Any language may quote Latin letters."""
        scripts = self._target.scripts or {_main_script(text)}
        return {each for each in set(beyond_ascii(text)) if script_of(each) not in (None, "Latn", *scripts)}

    def _has_foreign_script(self, source: Side, output: Side) -> bool:
        text = _HANJA_GLOSS.sub(" ", output.prose) if "Hang" in self._target.scripts else output.prose
        if not (foreign := self._foreign_letters(text)):
            return False
        runs = ("".join(run) for is_foreign, run in groupby(text, foreign.__contains__) if is_foreign)
        new = [run for run in runs if run.casefold() not in source.text.casefold()]
        return any(letters(run) >= _FOREIGN_LETTERS for run in new) or sum(map(letters, new)) >= 3 * _FOREIGN_LETTERS

    def _is_in_dialect(self, source: Side, output: Side) -> bool:
        markers = self._target.dialect_words & output.vocabulary
        if len(markers) < 2:
            return False
        markers -= source.vocabulary
        # Abbreviations such as "z. B." fall apart into letters that look like a dialect's shortest words.
        if sum(len(marker) > _SHORT_WORD for marker in markers) < 2:
            return False
        return sum(map(markers.__contains__, output.words)) >= 0.04 * len(output.words)

    def _other_languages(self, comparison: Comparison) -> Iterator[Finding]:
        """Yield the stretches that are in another language. They are a sure fault once they are much of the output."""
        source, output, pairs = comparison.source, comparison.output, comparison.pairs
        if self._plainly_target(output.words):
            return
        characters_per_letter = len(output.body) / max(comparison.output_letters, 1)
        windows = list(_windows(comparison, round(_WINDOW_LETTERS * characters_per_letter)))
        # A sample of each window rules out most outputs, since identifying everything would be slow.
        reach = round(_SAMPLE_LETTERS / 2 * characters_per_letter)
        suspects = (text for _, _, text in windows if self._looks_foreign(_middle(text, reach)))
        if not any(self._is_other_language(source, Side(text)) for text in suspects):
            return
        sides = ((first, end, Side(text)) for first, end, text in windows)
        found = [(first, end, side.length) for first, end, side in sides if self._is_other_language(source, side)]
        foreign = sum(length for _, _, length in found)
        if foreign > 0.7 * output.length:
            found = [(0, len(pairs), foreign)]
        is_sure = foreign >= _SURE_LETTERS and foreign > 0.35 * output.length
        yield from (Finding("wrong_language", Level.SURE if is_sure else Level.DOUBT, *each[:2]) for each in found)

    def _plainly_target(self, sequence: list[str]) -> bool:
        """Return whether the target's common words settle it, which is many times faster than the identifier."""
        if self._model or not self._target.common_words:
            return False
        is_common = bytes(map(self._target.common_words.__contains__, sequence))
        return is_common.count(1) >= 0.2 * len(sequence) and _WITHOUT_COMMON_WORDS not in is_common

    def _looks_foreign(self, sample: str) -> bool:
        if self._target.common_words and self._plainly_target(words(sample)):
            return False
        return not self.is_identified(sample)

    def _is_other_language(self, source: Side, passage: Side) -> bool:
        new = [word for word in passage.words if word not in source.full_vocabulary and not word.isdigit()]
        if len(new) < max(5, 0.5 * len(passage.words)) or passage.length < _FEWEST_LETTERS:
            return False
        # Identifiers err on short, informal text, where a few common words of the target are the better sign.
        common_share = sum(map(self._target.common_words.__contains__, passage.words)) / len(passage.words)
        if common_share >= (0.1 if len(passage.words) < 30 else 2 if self._model else 0.2):
            return False
        identifier = load_identifier(self._model)
        found = identifier.languages(" ".join(passage.prose[:_CONFIRMING_CHARACTERS].split()))
        if next(iter(found), "und") in _NO_LANGUAGE or sum(found.get(code, 0) for code in self._accepted) > 0.1:
            return False
        if not self._accepted.isdisjoint(identifier.known):
            return True
        # The identifier takes a language that it does not know for some relative, so only plain cases count.
        is_other_script = bool(self._target.scripts) and _main_script(" ".join(new)) not in self._target.scripts
        return is_other_script or (next(iter(found)) in (self._source.code, "en") and max(found.values()) > 0.9)


def _windows(comparison: Comparison, size: int) -> Iterator[tuple[int, int, str]]:
    """Yield the output in texts of `size` characters or somewhat more, each with the range of pairs that it is from."""
    first, pairs = 0, comparison.pairs
    for end, pair in enumerate(pairs, 1):
        start = pairs[first].target[0]
        if pair.target[1] - start >= size or end == len(pairs):
            text = comparison.output.body[start : pair.target[1]]
            count = max(1, len(text) // size)
            yield from ((first, end, text[i * len(text) // count : (i + 1) * len(text) // count]) for i in range(count))
            first = end


def _middle(text: str, reach: int) -> str:
    return text[max(0, len(text) // 2 - reach) : len(text) // 2 + reach]


def _main_script(text: str) -> str | None:
    scripts = Counter(filter(None, map(script_of, text[:_CONFIRMING_CHARACTERS])))
    return scripts.most_common(1)[0][0] if scripts else None
