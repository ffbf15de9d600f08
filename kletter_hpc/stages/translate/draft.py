"""A draft: the translation of one chunk while some of its passages are still being asked for."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby

from kletter_hpc.checks import Flaw, Verdict
from kletter_hpc.stages.translate.retries import RetrySettings, next_retry
from kletter_hpc.text import protect, split
from kletter_hpc.text.split import Span

_FIRST_TRY = RetrySettings()
_NARROWER = 0.7
_SAME_LENGTH = 1.25
# Asked for by itself, a doubted passage is judged as a whole page. Only these faults are then surer than before.
_NEVER_HELD = {"wrong_language", "refusal"}
# These may have come from a passage that has since been replaced.
_ABOUT_THE_WHOLE = {"lines", "length", "numbers", "added_url"}


@dataclass(slots=True, eq=False)
class Passage:
    """A stretch of a chunk with its translation or, while it has a fault, the last output for it."""

    start: int
    end: int
    output: str = ""
    fault: str | None = None
    retry: RetrySettings = _FIRST_TRY
    sure: frozenset[str] = frozenset()
    """The sure faults that earlier tries at it had."""
    doubts: frozenset[str] = frozenset()
    """The doubts that it is being asked again for."""


@dataclass(slots=True)
class Translation:
    """The outcome of all tries at a chunk."""

    text: str
    warnings: list[str] = field(default_factory=list)
    untranslated: list[tuple[int, int, int, int]] = field(default_factory=list)
    """For each stretch on which every try failed, its start and end in the chunk, and then in `text`."""
    failed: Passage | None = None
    """The first passage on which every try failed."""


class Draft:
    """The passages of a chunk in order. Those that have passed are kept, and the others get narrower with each try."""

    def __init__(self, source: str, fault: str = "untried") -> None:
        self.source = source
        self.passages = [Passage(0, len(source), fault=fault)]
        self.warnings: set[str] = set()

    @property
    def failing(self) -> list[Passage]:
        return [passage for passage in self.passages if passage.fault]

    @property
    def passed_characters(self) -> int:
        return sum(passage.end - passage.start for passage in self.passages if not passage.fault)

    def before(self, passage: Passage) -> Passage | None:
        place = self.passages.index(passage)
        return self.passages[place - 1] if place else None

    def cut(self, passage: Passage, spans: list[Span]) -> list[Passage]:
        """Replace a passage by pieces with these spans, and return those that have something to translate."""
        pieces = [
            replace(passage, start=start, end=end, retry=replace(passage.retry, split=False))
            if protect.has_prose(self.source[start:end]) or len(spans) == 1
            else Passage(start, end, self.source[start:end])
            for start, end in spans
        ]
        self._replace(passage, pieces)
        return [piece for piece in pieces if piece.fault]

    def take(self, passage: Passage, verdict: Verdict, is_last_try: bool) -> list[Passage]:
        """Keep what is right in an output for a passage, and return the parts of the passage that still fail."""
        if not verdict.flaws:
            passage.output, passage.fault = verdict.text, None
            self.warnings.update(verdict.warnings)
            return []
        source, flaws = self.source[passage.start : passage.end], []
        for flaw in verdict.flaws:
            if _is_held(passage, verdict, flaw, is_last_try):
                self.warnings.update(flaw.sure, flaw.doubts)
            else:
                flaws.append(flaw)
        parts = [
            replace(part, start=passage.start + part.start, end=passage.start + part.end)
            for part in _parts(passage, source, verdict.text, flaws)
        ]
        if any(not part.fault for part in parts):
            self.warnings.update(verdict.warnings)
        self._replace(passage, parts)
        return [part for part in parts if part.fault]

    def reopen(self, verdict: Verdict) -> list[Passage]:
        """Take the verdict on the joined passages, and return those that have a sure fault after all."""
        self.warnings -= _ABOUT_THE_WHOLE
        self.passages = [whole := Passage(0, len(self.source), retry=RetrySettings(warm=True))]
        return self.take(whole, verdict, is_last_try=True)

    def begin_again(self) -> None:
        """Have the failing passages asked for as at a first try, and those that are neighbours as one."""
        groups = [(fails, list(group)) for fails, group in groupby(self.passages, lambda each: bool(each.fault))]
        self.passages = [
            passage
            for fails, own in groups
            for passage in ([replace(own[0], end=own[-1].end, retry=_FIRST_TRY)] if fails else own)
        ]

    def translation(self) -> Translation:
        """Join the passages with the source's whitespace. Those that fail stand in the source language."""
        result, position = Translation("", sorted(self.warnings), failed=next(iter(self.failing), None)), 0
        for previous, passage in zip([None, *self.passages], self.passages, strict=False):
            text = self.source[passage.start : passage.end] if passage.fault else passage.output
            gap = self.source[position : passage.start]
            both_fail = bool(previous and previous.fault and passage.fault)
            # A source without spaces has none between its sentences, but the translation may need one.
            needs_space = previous and not both_fail and result.text[-1:].isascii()
            result.text += gap or (" " if needs_space else "")
            start, text_start = result.untranslated.pop()[::2] if both_fail else (passage.start, len(result.text))
            result.text, position = result.text + text, passage.end
            if passage.fault:
                result.untranslated.append((start, passage.end, text_start, len(result.text)))
        return result

    def _replace(self, passage: Passage, parts: list[Passage]) -> None:
        place = self.passages.index(passage)
        self.passages[place : place + 1] = parts


def _is_held(passage: Passage, verdict: Verdict, flaw: Flaw, is_last_try: bool) -> bool:
    """Return whether a flaw is a doubt that the model holds to, or that cannot be asked about again."""
    names = {*flaw.sure, *flaw.doubts}
    if not names.isdisjoint(passage.sure):
        return False
    if not flaw.sure:
        return is_last_try or names <= passage.doubts
    shorter, longer = sorted((len(passage.output), len(verdict.text)))
    return names <= passage.doubts - _NEVER_HELD and longer <= _SAME_LENGTH * shorter


def _parts(passage: Passage, source: str, output: str, flaws: list[Flaw]) -> Iterator[Passage]:
    """Yield the flawed parts of a passage and the right ones between them, with offsets in the passage."""
    position = output_position = 0
    for flaw in [*flaws, None]:
        end, output_end = (flaw.source[0], flaw.output[0]) if flaw else (len(source), len(output))
        if span := split.trim(source, position, end):
            yield Passage(*span, output[output_position:output_end].strip())
        if flaw:
            span = split.trim(source, *flaw.source) or flaw.source
            yield _failing(passage, span, output[slice(*flaw.output)].strip(), flaw)
            position, output_position = flaw.source[1], flaw.output[1]


def _failing(passage: Passage, span: Span, output: str, flaw: Flaw) -> Passage:
    fault = flaw.faults[0]
    narrowed = span[1] - span[0] < _NARROWER * (passage.end - passage.start)
    if flaw.sure or fault in passage.sure:
        retry = next_retry(passage.retry, fault, repeated=fault in passage.sure, narrowed=narrowed)
    else:
        retry = replace(passage.retry, warm=True)
    return Passage(*span, output, fault, retry, passage.sure.union(flaw.sure), passage.doubts.union(flaw.doubts))
