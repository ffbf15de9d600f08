"""Finding what a model says in place of a translation or around it, such as a refusal or a remark.

Such wording is not held against the output if the source says something similar.
"""

import math
import re
from collections.abc import Iterator

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.side import Side
from kletter_hpc.text import split
from kletter_hpc.text.languages import Language
from kletter_hpc.text.scripts import letters

_EDGE = 400
_RULE_LINE = re.compile(r"^(?:-{3,}|\*{3,}|_{3,})[ \t\r]*$", re.MULTILINE)
_QUESTION_MARK = re.compile("[?？؟]")
_NUMBER = re.compile(r"\d+")
_EMPTY_THOUGHT = re.compile(r"<think>\s*</think>\s*")
_WHOLLY_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_BRACKETED = re.compile(r"[*_]*[(\[][^()\[\]]{12,300}[)\]][*_]*")
_QUOTES = frozenset('"“”„«»')
_QUESTION = re.compile(r"[^\n.!?]{8,300}\?")


class Wording:
    """Recognises a model's own words by the patterns that are listed for each language."""

    def __init__(self, source: Language, target: Language, english: Language) -> None:
        def either(field: str, *languages: Language) -> str:
            return "|".join(dict.fromkeys(p for each in languages for p in getattr(each, field))) or "(?!)"

        spoken = (target, source, english)  # A model may fall back on English.
        self._marks_questions = not target.scripts.isdisjoint({"Latn", "Cyrl"})
        self._translating = re.compile(either("translating", *spoken))
        # Searching for the stems one at a time is far quicker than one pattern for all.
        self._stems = [re.compile(stem) for stem in {*target.translating, *english.translating}]
        self._cannot = re.compile(rf"(?<![a-zà-ÿ])(?:{either('cannot', *spoken)})")
        self._refusal = re.compile(rf"\b(?:{either('refusal', *spoken)})")
        self._refusal_start = re.compile(either("refusal", *spoken))  # Without \b, the search is far quicker.
        self._commentary = re.compile(
            rf"\b(?:{either('commentary', *spoken)})|{either('translating', *(() if target.commentary else [target]))}"
        )
        self._sign_off = re.compile(rf"\W*(?:{either('sign_off', *spoken)})")
        self._wrapper = re.compile(
            rf"[*#\s]*(?:{either('wrapper', *spoken)})[* ]*:\**\s*(?:---\s*\n\s*)?", re.IGNORECASE
        )
        labels = "|".join(re.escape(name) for each in spoken for name in (each.name, *each.own_names))
        self._label = re.compile(rf"^[*#\s]{{0,6}}(?:{labels})[* ]{{0,3}}:\**\s*", re.IGNORECASE | re.MULTILINE)
        self._excuses = re.compile(rf"\b(?:{either('excuses', source)}|{labels.lower()})")
        self._source_is_known = bool(source.translating)

    def unwrap(self, source: str, output: str) -> str:
        """Remove an empty thinking block, an opening, a rule, a fence or quotes that cannot be from the source."""
        if "<think>" not in source and (thought := _EMPTY_THOUGHT.match(output)):
            output = output[thought.end() :]
        opening = self._wrapper.match(output) or self._label.match(output)
        if opening and opening.end() < len(output):
            first_line = source[:_EDGE].partition("\n")[0].lower()
            if self._source_is_known and not self._speaks_of_translating(first_line):
                output = output[opening.end() :]
        if _has_preamble(source, output):
            output = output.partition("\n")[2].strip()
        output = _without_rules(source, output)
        if "```" not in source and (fenced := _WHOLLY_FENCED.fullmatch(output)) and "```" not in fenced[1]:
            output = fenced[1].strip()
        return output[1:-1].strip() if _has_added_quotes(source, output) else output

    def findings(self, comparison: Comparison) -> Iterator[Finding]:
        source, output, last = comparison.source, comparison.output, len(comparison.pairs) - 1
        speaks_of_translating = any(stem.search(output.lower) for stem in self._stems)
        for place, pair in enumerate(comparison.pairs):
            # Searching every passage would be slow, and a refusal seldom has the length of what it replaces.
            deviation = math.inf if pair.gap else abs(pair.deviation) if abs(pair.surplus) > 15 else 0
            is_suspect = speaks_of_translating or deviation > 2 or (place in (0, last) and pair.length < _EDGE)
            may_refuse = deviation > 3 or (is_suspect and self._may_refuse(output.body[slice(*pair.target)]))
            if may_refuse and (level := self._refusal_level(*comparison.passages[place], deviation > 3)):
                yield Finding("refusal", level, place, place + 1)
        if self._has_label(source, output):
            yield Finding("leaked_prompt", Level.SURE, 0, last + 1)
        if "```" in output.body and "```" not in source.body:
            yield comparison.everywhere("commentary", Level.SURE)
        if self.unwrap(source.text, output.text) != output.text:
            yield Finding("commentary", Level.SURE, 0, last + 1)
        if source.lines and output.lines and self._appends_a_note(source, output):
            yield Finding("commentary", Level.SURE, last, last + 1)
        if speaks_of_translating:
            for finding in comparison.locate("commentary", Level.DOUBT, self._remarks):
                pair = comparison.pairs[finding.first]  # A remark that translates nothing is the model's own.
                yield finding._replace(level=Level.SURE) if pair.gap > 0 or pair.deviation > 4 else finding
        if self._answers(source, output):
            yield Finding("answer", Level.SURE, last, last + 1)

    def _may_refuse(self, passage: str) -> bool:
        text = passage.lower().replace("’", "'")
        return bool(self._refusal_start.search(text) or any(stem.search(text) for stem in self._stems))

    def _refusal_level(self, source: Side, output: Side, has_odd_length: bool) -> Level | None:
        """Return how sure it is that the model declines to translate this passage, or None if it does not."""
        for match in self._translating.finditer(output.lower):
            near = output.lower[max(0, match.start() - 90) : match.end() + 60]
            if self._cannot.search(near) and (has_odd_length or not self._speaks_of_translating(source.lower)):
                is_own = has_odd_length or not self._cannot.search(source.lower)
                return Level.SURE if is_own else Level.DOUBT
        if not self._refusal.search(output.lower):
            is_brief = output.length < min(_EDGE / 2, 0.6 * source.length)
            apologises = is_brief and self._cannot.search(output.lower) and not self._cannot.search(source.lower)
            return Level.SURE if has_odd_length and apologises else None
        # In a passage of the right length, words of refusal most likely come from the source.
        is_short = output.length < _EDGE / 2
        is_own = has_odd_length or (is_short and self._source_is_known and not self._cannot.search(source.lower))
        return Level.SURE if is_own else None

    def _remarks(self, source: Side, output: Side) -> bool:
        """Return whether the output speaks of translating, though the source does not."""
        if not self._source_is_known or not any(stem.search(output.lower) for stem in self._stems):
            return False
        if self._translating.search(source.lower):
            return False
        if self._excuses.search(source.lower):
            return len(output.lines) > len(source.lines) and any(map(self._wrapper.match, output.lines))
        return bool(self._commentary.search(output.lower)) or any(map(self._wrapper.match, output.lines))

    def _appends_a_note(self, source: Side, output: Side) -> bool:
        source_last, output_last = source.lines[-1].strip().lower(), output.lines[-1].strip().lower()
        if len(output.lines) > 1 and _BRACKETED.fullmatch(output_last) and not set(source_last) & set("()[]（）"):
            return True  # Brackets give away a note such as "[the rest is left out]" in any language.
        if len(output.lines) <= len(source.lines):
            return False
        if self._sign_off.match(output_last):
            return not self._sign_off.match(source_last)
        return (
            self._source_is_known
            and bool(self._commentary.search(output_last))
            and not self._speaks_of_translating(source_last)
        )

    def _has_label(self, source: Side, output: Side) -> bool:
        return bool(self._label.search(output.text[:_EDGE])) and not self._speaks_of_translating(
            source.lower[: 2 * _EDGE]
        )

    def _answers(self, source: Side, output: Side) -> bool:
        """Return whether the source ends with a question, and the output has an answer in its place or after it."""
        if not source.text.endswith(("?", "？", "؟")):
            return False
        if not (marks := [match.end() for match in _QUESTION_MARK.finditer(output.text)]):
            return self._marks_questions and bool(_QUESTION.fullmatch(source.text))
        rest = output.text[marks[-1] :]
        is_new_number = not set(_NUMBER.findall(rest)) <= set(_NUMBER.findall(source.text))
        return len(marks) >= len(_QUESTION_MARK.findall(source.text)) and (is_new_number or letters(rest) >= 40)

    def _speaks_of_translating(self, text: str) -> bool:
        return bool(self._translating.search(text) or self._excuses.search(text))


def _has_added_quotes(source: str, output: str) -> bool:
    """Return whether the whole output stands in a pair of quotation marks that the source lacks."""
    if len(output) < 3 or not _QUOTES.issuperset(output[0] + output[-1]):
        return False
    has_own = not _QUOTES.isdisjoint(source[:1] + source[-1:]) or source[:1] in "'‘「"
    return not has_own and sum(map(output.count, _QUOTES)) == sum(map(source.count, _QUOTES)) + 2


def _has_preamble(source: str, output: str) -> bool:
    """Return whether the output is the source's lines after one more that ends in a colon, in whatever language."""
    opening, _, rest = output[: 2 * _EDGE].partition("\n")
    if len(opening) > _EDGE / 3 or not opening.rstrip("* \r").endswith((":", "：")) or not rest.strip():
        return False
    if any(colon in source.partition("\n")[0] for colon in ":："):
        return False
    counts = [len(split.lines(text, (0, len(text)))) for text in (source, _RULE_LINE.sub("", output))]
    return counts[1] == counts[0] + 1 and letters(output) - letters(opening) > 0.75 * letters(source)


def _without_rules(source: str, output: str) -> str:
    """Return the output without a horizontal rule that the model has put before or after it."""
    first, _, rest = output.partition("\n")
    if rest and _RULE_LINE.fullmatch(first) and not _RULE_LINE.match(source):
        output = rest.strip()
    rest, _, last = output.rpartition("\n")
    if rest and _RULE_LINE.fullmatch(last) and not _RULE_LINE.fullmatch(source.rpartition("\n")[2]):
        output = rest.strip()
    return output
