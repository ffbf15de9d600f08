"""A glossary: reading it, finding its terms in a text, and telling whether a translation has followed them."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kletter_hpc.common.errors import KletterError
from kletter_hpc.text.languages import Language

# Thai to Khmer, kana and Chinese characters are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_ACCENTS = re.compile("[\u0300-\u036f]")
_VOWELS = "aeiouyаеиоуыэюя"


class Term(NamedTuple):
    source: str
    target: str


class Glossary:
    """Terms that are looked up word by word, so that the time for a text does not depend on their number."""

    def __init__(self, terms: list[Term], source: Language) -> None:
        self._by_words: dict[tuple[str, ...], list[Term]] = defaultdict(list)
        for term in terms:
            self._by_words[_key(term.source)].append(term)
        if source.code == "en":
            for (*first, last), found in list(self._by_words.items()):
                self._by_words.setdefault((*first, _english_plural(last)), found)
        self._beginnings = {words[:length] for words in self._by_words for length in range(1, len(words) + 1)}
        self._first_words = {words[0] for words in self._by_words}

    def terms_in(self, text: str) -> list[Term]:
        """Return the terms that occur in a text, each once and in order. Where they overlap, the longest counts."""
        words = _words(text)
        folded, free = [word.casefold() for word in words], 0
        found: dict[Term, None] = {}
        for start, word in enumerate(folded):
            if word not in self._first_words or start < free:
                continue
            end, longest = start + 1, None
            while end <= len(words) and (key := tuple(folded[start:end])) in self._beginnings:
                if term := _as_written(self._by_words.get(key, []), words[start:end]):
                    longest, free = term, end
                end += 1
            if longest:
                found[longest] = None
        return list(found)


def count_followed(terms: list[Term], translation: str) -> int:
    """Return how many of the terms a translation uses, in any case, with other endings, or in a compound."""
    plain = _without_accents(translation) if terms else ""
    return sum(_has_stems(plain, [_stem(word) for word in _words(_without_accents(term.target))]) for term in terms)


def _has_stems(text: str, stems: list[str]) -> bool:
    if not all(stem in text for stem in stems):
        return False
    return len(stems) == 1 or bool(re.search(r"\w{0,6}[\s-]*".join(map(re.escape, stems)), text))


def _stem(word: str) -> str:
    """Return a word without the letters that an ending may replace."""
    if len(word) >= 7:
        return word[:-2]
    return word[:-1] if len(word) >= 4 and word[-1] in _VOWELS else word


def _without_accents(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFD", text.casefold()))


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text).replace("\u2019", "'"))


def _key(text: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _words(text))


def _english_plural(word: str) -> str:
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return f"{word[:-1]}ies"
    return f"{word}es" if word.endswith(("s", "x", "z", "ch", "sh")) else f"{word}s"


def _as_written(terms: list[Term], words: list[str]) -> Term | None:
    """Return the term that fits the words' letter case. An acronym such as US never matches a plain word."""
    written = "".join(words)
    exact = (term for term in terms if written.startswith("".join(_words(term.source))))
    return next(exact, None) or next((term for term in terms if not term.source.isupper()), None)


def read_glossary(path: Path, source: Language, target: Language) -> Glossary:
    """Read a CSV file with a header that names a column for each language."""
    try:
        lines = [f"{line}\n" for line in path.read_text("utf-8-sig").split("\n")]
    except UnicodeDecodeError:
        raise KletterError(f"translate.glossary: {path} is not UTF-8; save it as 'CSV UTF-8'") from None
    known: dict[str, tuple[str, int]] = {}
    try:
        for line, (term, translation) in _rows(path, lines, source, target):
            earlier, earlier_line = known.setdefault(term, (translation, line))
            if earlier != translation:
                raise KletterError(
                    f"translate.glossary: lines {earlier_line} and {line} of {path} translate '{term}' differently"
                )
    except csv.Error as error:
        raise KletterError(f"translate.glossary: {path} is not CSV ({error}); look for a stray quote") from None
    if not known:
        raise KletterError(f"translate.glossary: {path} has no row with both {source.name} and {target.name}")
    return Glossary([Term(term, translation) for term, (translation, _) in known.items()], source)


def _rows(path: Path, lines: list[str], source: Language, target: Language) -> Iterator[tuple[int, Term]]:
    """Yield each row that has both languages, with its line. Spreadsheets pick the separator by their locale."""
    for separator in ",;\t":
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        header = next((row for row in reader if any(row) and not row[0].lower().startswith("sep=")), [])
        first, second = _column(header, source), _column(header, target)
        if first is not None and second is not None and first != second:
            above, reader = reader.line_num, csv.reader(lines[reader.line_num :], reader.dialect, strict=True)
            for row in reader:
                line = above + reader.line_num
                if any(row[len(header) :]):
                    raise KletterError(
                        f"translate.glossary: line {line} of {path} has more cells than the header; "
                        f"put a term with '{separator}' in quotes"
                    )
                cells = [" ".join(cell.split()) for cell in row] + [""] * len(header)
                if cells[first] and cells[second]:
                    yield line, Term(cells[first], cells[second])
            return
    raise KletterError(f"translate.glossary: the header of {path} must name {source.tag} and {target.tag}")


def _column(header: list[str], language: Language) -> int | None:
    cells = [cell.strip().casefold().replace("_", "-") for cell in header]
    names = (name.casefold() for name in (language.tag, language.name, language.code))
    return next((cells.index(name) for name in names if name in cells), None)
