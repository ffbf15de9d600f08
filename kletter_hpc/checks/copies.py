"""Finding running text that was left in the source language. Code, logs, names and references rightly stay."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.side import Side, shingles, words
from kletter_hpc.text import protect
from kletter_hpc.text.languages import Language
from kletter_hpc.text.scripts import letters
from kletter_hpc.text.wrapping import unwrapped

_WHOLE_PAGE = 0.85
_SENTENCE_WORDS, _INSIDE_A_LINE_WORDS = 7, 10
_LONG_LINE_LETTERS, _PARAGRAPH_LETTERS = 110, 200
_SHARED_RUN = re.compile(b"\1{%d,}" % _SENTENCE_WORDS)
_YEAR = re.compile(r"\b(?:1[89]|20)\d\d\b")
_CITATION = re.compile(
    r"\b[A-Z]\.[,) ]|[a-z] [A-Z]{1,2}[,.] |\bpp?\. ?\d|\b(?:doi|ISBN|Retrieved|et al|[Vv]ol|Press|Journal)\b"
    r"|\d ?\(\d+\)|\d: ?\d+[-–]\d"
)
# These begin a line of a log, a comment in code, a shell command or a Markdown link definition.
_TECHNICAL_LINE = re.compile(
    r"\s*(?://|/\*|--|\$ |>>>|[\u2500-\u257f]|= |\d* *\||\[[^\]]{1,80}\]:|\w*(?:Error|Exception|Warning)\b"
    r"|[A-Z]{4,8} ?: |(?:error|warning|note|help|thread|usage|info)\b)"
)
_SYMBOL = re.compile(r"[_=<>{}\[\]|\\/~^+*#@]|\B-{1,2}[a-z]|[a-z]\.[a-z]")
_SENTENCE = re.compile(r"[\W\d]*[^\W\d_a-z].*[.!?…:。！？।؟][\W\d]*")
_QUOTATION = re.compile(r"[\"“„«][^\"“”„«»\n]{1,300}[\"”“»]")


class _Kept(NamedTuple):
    """A stretch of the source that the output has too."""

    text: str
    letters: float
    is_line: bool
    is_technical: bool


class CopyCheck:
    """Finds pages and passages that were handed back. The languages' common words sharpen it, if they have lists."""

    def __init__(self, source: Language, target: Language) -> None:
        self._language = source
        self._telling_words = source.common_words - target.common_words - target.ambiguous_words

    def findings(self, comparison: Comparison) -> Iterator[Finding]:
        """Yield a sure fault for a page that was handed back, and a doubt for each passage of running text that was."""
        source, output = comparison.source, comparison.output
        if (
            self._telling_words
            and len(self._telling_words & output.vocabulary) < 2
            and not _shares_text(source, output)
        ):
            return
        is_shared = bytes(map(source.vocabulary.__contains__, output.words))
        is_page = is_shared.count(1) >= _WHOLE_PAGE * max(len(is_shared), 4)
        if is_page and (level := _page_level(source, output, self._language)):
            yield comparison.everywhere("copied_source", level)
            return
        if 2 * is_shared.count(1) >= len(is_shared) and self._is_reworded(output):
            yield comparison.everywhere("copied_source", Level.DOUBT)
            return
        runs = [output.words[slice(*match.span())] for match in _SHARED_RUN.finditer(is_shared)]
        if not (runs := [run for run in runs if not self._telling_words or not self._telling_words.isdisjoint(run)]):
            return
        passages = comparison.passages
        kept = [_kept(*sides) if _may_be_kept(*sides, runs) else [] for sides in passages]
        for _, block in groupby(
            range(len(kept)), lambda place: bool(kept[place]) or not comparison.pairs[place].length
        ):
            places = _untranslated({place: kept[place] for place in block}, self._language)
            yield from (Finding("copied_source", Level.DOUBT, place, place + 1) for place in places)

    def _is_reworded(self, output: Side) -> bool:
        """Return whether a single paragraph reads like the source language, though it is no plain copy."""
        telling = sum(map(self._telling_words.__contains__, output.words))
        is_paragraph = len(output.lines) == 1 and not _is_technical(output.prose)
        return is_paragraph and telling >= 0.22 * len(output.words) and _is_running_text(output.prose, self._language)


def _shares_text(source: Side, output: Side) -> bool:
    """Return whether some samples of the source are in the output, as they are for a page in a third language."""
    starts = (len(source.text) * fifth // 5 for fifth in range(5))
    return sum(source.text[start : start + 20] in output.text for start in starts) >= 3


def _may_be_kept(source: Side, output: Side, runs: list[list[str]]) -> bool:
    """Return whether a passage is worth a closer look, given the output's runs of source words."""
    if len(runs) > 4 or source.text == output.text:
        return True
    text = output.text.lower()
    return any(sum(word in text for word in set(run[:200]) if len(word) > 2) >= 3 for run in runs)


def _page_level(source: Side, output: Side, language: Language) -> Level | None:
    """Return how bad it is that the output has nearly nothing but the source's words."""
    kept = _kept(source, output)
    prose = [each for each in kept if not each.is_technical]
    running = [each for each in prose if _is_running_text(each.text, language) or _reads_like_a_sentence(each.text)]
    if _letters(kept) < _WHOLE_PAGE * source.length:
        return None
    if _letters(running) >= 0.5 * source.length:
        return Level.SURE
    # Headings and menus cannot be told from a list of names, which may stay.
    fewest_words = 12 if language.common_words.isdisjoint(source.vocabulary) else 5
    is_unchanged = source.words == output.words and len(source.words) >= fewest_words
    return Level.DOUBT if is_unchanged and _letters(prose) >= 0.7 * source.length else None


def _untranslated(block: dict[int, list[_Kept]], language: Language) -> list[int]:
    """Return those of some neighbouring pairs, all with kept text, that should have been translated."""
    if not (kept := [each for stretches in block.values() for each in stretches]):
        return []
    prose = [each for each in kept if not each.is_technical]
    distinct = {word for each in kept for word in words(each.text)}
    # Among code or log lines, or lines that keep repeating their words, a lone sentence is a comment or a message.
    if _letters(prose) < 0.7 * _letters(kept) or _letters(kept) > 16 * len(distinct):
        sentences = {each for each in prose if _is_sentence(each) and _is_running_text(each.text, language)}
        if sum(each.letters for each in sentences if each.text.endswith(".")) < _LONG_LINE_LETTERS:
            prose = [each for each in prose if each.letters >= _LONG_LINE_LETTERS]
    running = [each for each in prose if _is_running_text(each.text, language)]
    if _letters(prose) >= _PARAGRAPH_LETTERS and _letters(running) >= 0.4 * _PARAGRAPH_LETTERS:
        wanted = set(prose)
    else:
        wanted = set(filter(_is_sentence, running))
    return [place for place, stretches in block.items() if not wanted.isdisjoint(stretches)]


def _letters(kept: list[_Kept]) -> float:
    return sum(each.letters for each in kept)


def _kept(source: Side, output: Side) -> list[_Kept]:
    if source.vocabulary.isdisjoint(output.vocabulary):
        return []
    phrases, kept = shingles(output.words, 3), []
    for line in unwrapped(source.prose).splitlines():
        triples = shingles(line_words := words(line), 3)
        found = len(triples & phrases)
        if line_words and found >= 0.9 * len(triples) and (triples or output.vocabulary.issuperset(line_words)):
            kept.append(_Kept(line.strip(), letters(line), True, _is_technical(line)))
        elif found >= _SENTENCE_WORDS - 2:
            stretches = _kept_stretches(_QUOTATION.sub(" … ", line), phrases, output)
            kept += [_Kept(text, letters(text), False, _is_technical(text)) for text in stretches]
    return kept


def _kept_stretches(line: str, phrases: set[tuple[str, ...]], output: Side) -> Iterator[str]:
    def is_kept(token: str) -> bool:
        return token != "…" and output.vocabulary.issuperset(words(token))

    for kept, tokens in groupby(line.split(), is_kept):
        triples = shingles(words(text := " ".join(tokens)), 3)
        if kept and len(triples & phrases) >= max(3, 0.7 * len(triples)):
            yield text


def _is_technical(line: str) -> bool:
    is_indented = line.startswith(("    ", "\t"))
    if protect.looks_like_code(line) or (len(line) < 160 and (is_indented or _TECHNICAL_LINE.match(line))):
        return True
    is_citation = len(line) < 400 and _YEAR.search(line) and _CITATION.search(line)
    return bool(is_citation) or len(_SYMBOL.findall(line.lstrip("#*> "))) > 0.15 * len(line.split()) + 2


def _is_running_text(text: str, language: Language) -> bool:
    """Return whether the text is mostly lower-case words, among them the source language's common ones."""
    tokens = text.split()
    if sum(token[:1].isupper() for token in tokens[1:]) > 0.5 * len(tokens) and not text.isupper():
        return False
    sequence = words(text)
    if not language.common_words:
        return _reads_like_a_sentence(text)
    return len(sequence) >= 4 and sum(map(language.common_words.__contains__, sequence)) >= 0.2 * len(sequence)


def _reads_like_a_sentence(text: str) -> bool:
    """Return whether the text is a sentence or more in any language, going by its case, punctuation and length."""
    tokens = text.split()
    if sum(token[:1].isupper() or token[:1].isdigit() for token in tokens[1:]) > 0.6 * len(tokens):
        return False
    return len(words(text)) >= 5 and (letters(text) >= 120 or bool(_SENTENCE.fullmatch(text)))


def _is_sentence(kept: _Kept) -> bool:
    count = len(words(kept.text))
    if count < (_SENTENCE_WORDS if kept.is_line else _INSIDE_A_LINE_WORDS) or kept.letters < 30:
        return False
    return not kept.is_line or count >= 20 or bool(_SENTENCE.fullmatch(kept.text))
