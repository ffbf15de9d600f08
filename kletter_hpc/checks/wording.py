"""Finding what a model says in place of a translation or around it, such as a refusal or a remark.

Such wording is not held against the output if the source says something similar.
"""

import re

from kletter_hpc.checks.side import Side, shingles, words
from kletter_hpc.text.languages import Language

_EDGE = 400
_REASONING = re.compile(r"</?(?:think|thinking|reasoning)>")
_CONTROL = re.compile(r"<\|[\w-]{1,40}\|>|\[/?INST\]|<(?:start|end)_of_turn>")
_EMPTY_THOUGHT = re.compile(r"<think>\s*</think>\s*")
_WHOLLY_FENCED = re.compile(r"```\w*\n(.*)\n```", re.DOTALL)
_BRACKETED = re.compile(r"[*_]*[(\[][^()\[\]]{12,300}[)\]][*_]*")
_QUESTION = re.compile(r"[^\n.!?]{8,300}\?")


class Wording:
    """Recognises a model's own words by the patterns that are listed for each language."""

    def __init__(self, source: Language, target: Language, english: Language) -> None:
        def either(field: str, *languages: Language) -> str:
            return "|".join(dict.fromkeys(p for each in languages for p in getattr(each, field))) or "(?!)"

        spoken = (target, source, english)  # A model may fall back on English.
        self._knows_target = bool(target.refusal)
        self._translating = re.compile(either("translating", *spoken))
        # Searching for the stems one at a time is far quicker than one pattern for all.
        self._stems = [re.compile(stem) for each in spoken for stem in each.translating]
        self._cannot = re.compile(rf"\b(?:{either('cannot', *spoken)})")
        self._refusal = re.compile(rf"\b(?:{either('refusal', *spoken)})")
        self._commentary = re.compile(rf"\b(?:{either('commentary', *spoken)})")
        self._sign_off = re.compile(rf"\W*(?:{either('sign_off', *spoken)})")
        self._wrapper = re.compile(
            rf"[*#\s]*(?:{either('wrapper', *spoken)})[* ]*:\**\s*(?:---\s*\n\s*)?", re.IGNORECASE
        )
        labels = "|".join(re.escape(name) for each in spoken for name in (each.name, *each.own_names))
        self._label = re.compile(rf"^[*#\s]{{0,6}}(?:{labels})[* ]{{0,3}}:\**\s*", re.IGNORECASE | re.MULTILINE)
        self._excuses = re.compile(rf"\b(?:{either('excuses', source)}|{labels.lower()})")
        self._source_is_known = bool(source.translating)

    def unwrap(self, source: str, output: str) -> str:
        """Remove an empty thinking block, an opening label or a code fence that cannot have come from the source."""
        if "<think>" not in source and (thought := _EMPTY_THOUGHT.match(output)):
            output = output[thought.end() :]
        opening = self._wrapper.match(output) or self._label.match(output)
        if opening and opening.end() < len(output):
            first_line = source[:_EDGE].partition("\n")[0].lower()
            if self._source_is_known and not self._speaks_of_translating(first_line):
                output = output[opening.end() :]
        if "```" not in source and (fenced := _WHOLLY_FENCED.fullmatch(output)) and "```" not in fenced[1]:
            output = fenced[1].strip()
        return output

    def refuses(self, source: Side, output: Side, odd_length: bool) -> bool:
        """Return whether the model declines to translate, near the start or the end of its output."""
        for edge in (output.lower[:_EDGE], output.lower[-_EDGE:]):
            for match in self._translating.finditer(edge):
                near = edge[max(0, match.start() - 90) : match.end() + 60]
                if self._cannot.search(near) and (odd_length or not self._speaks_of_translating(source.lower)):
                    return True
        # In a long output of the right length and shape, words of refusal most likely come from the source.
        misshapen = source.length < _EDGE / 2 or len(source.lines) != len(output.lines)
        for output_edge, source_edge in (
            (slice(_EDGE // 2), slice(_EDGE)),
            (slice(-_EDGE // 2, None), slice(-_EDGE, None)),
        ):
            if self._refusal.search(output.lower[output_edge]) and (
                odd_length
                or (misshapen and self._source_is_known and not self._cannot.search(source.lower[source_edge]))
            ):
                return True
        return False

    def comments(self, source: Side, output: Side) -> bool:
        """Return whether the model has added a remark, a label or a code fence to its translation."""
        if "```" in output.body and "```" not in source.body:
            return True
        if source.lines and output.lines and self._appends_a_note(source, output):
            return True
        if not self._source_is_known:
            return False
        if self._wrapper.match(output.text):
            return not self._speaks_of_translating(source.lower[:_EDGE].partition("\n")[0])
        if not any(stem.search(output.lower) for stem in self._stems) or self._translating.search(source.lower):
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

    def answers(self, source: Side, output: Side) -> bool:
        """Return whether the source is a single question and the output has no question mark."""
        return self._knows_target and bool(_QUESTION.fullmatch(source.text.strip())) and "?" not in output.text

    def leaks_prompt(self, source: Side, output: Side, instruction: list[tuple[str, ...]]) -> bool:
        """Return whether the output has a control token, a language label or five words in a row of the prompt."""
        if _CONTROL.search(output.text) and set(_CONTROL.findall(output.text)) - set(_CONTROL.findall(source.text)):
            return True
        if self._label.search(output.text[:_EDGE]) and not self._speaks_of_translating(source.lower[: 2 * _EDGE]):
            return True
        found = set(filter(output.vocabulary.issuperset, instruction))
        return bool(found and (found & shingles(output.words, 5)) - shingles(source.words, 5))

    def _speaks_of_translating(self, text: str) -> bool:
        return bool(self._translating.search(text) or self._excuses.search(text))


def leaks_reasoning(source: Side, output: Side) -> bool:
    """Return whether the output has a tag such as <think> while the source has none."""
    return bool(_REASONING.search(output.text)) and not _REASONING.search(source.text)


def repeats_context(source: Side, output: Side, translated_before: str, source_before: str) -> bool:
    """Return whether the output begins by repeating the previous chunk's translation, though the source does not."""

    def overlap(before: str, after: list[str]) -> int:
        earlier = f" {' '.join(words(before))} "
        if (start := earlier.find(f" {' '.join(after[:6])} ")) < 0 or len(after) < 6:
            return 0
        rest = earlier[start:].split()
        return len(rest) if sum(a == b for a, b in zip(rest, after, strict=False)) >= 0.8 * len(rest) else 0

    if not overlap(translated_before, output.words):
        return False
    return len(shingles(source.words[:12], 3) & shingles(words(source_before), 3)) < 2
