"""The checker, which aligns a translation with its source, runs every check, and says which passages are flawed."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.copies import CopyCheck
from kletter_hpc.checks.flaws import Flaw, flaws_of
from kletter_hpc.checks.language import LanguageCheck
from kletter_hpc.checks.leaks import Leaks, repeats_context
from kletter_hpc.checks.lengths import length_findings
from kletter_hpc.checks.loops import loops
from kletter_hpc.checks.numbers import has_changed_number
from kletter_hpc.checks.protected import protection_findings
from kletter_hpc.checks.side import Side
from kletter_hpc.checks.wording import Wording
from kletter_hpc.config.checks import Fault
from kletter_hpc.text.languages import Language, language, length_ratio
from kletter_hpc.text.scripts import letters

_UNFINISHED = {"length": "cut_off", "repetition": "loop"}
_WORTH_KEEPING = 1000
"""The characters that an unfinished output needs for its beginning to be kept."""
_RANKS = {name: rank for rank, name in enumerate(get_args(Fault))}
_PRIOR_LETTERS = 5000
"""The usual length ratio of the languages counts as much as a translation of so many letters."""
_UNKNOWN_RATIO = 0.25
_OTHER_RATIO = 0.05
"""A learnt ratio that is closer than this to the expected one is not worth a second alignment."""


@dataclass
class Verdict:
    """A translation together with what the checks found wrong with it."""

    text: str
    flaws: list[Flaw] = field(default_factory=list)
    """The passages to ask for again, in order."""
    warnings: list[str] = field(default_factory=list)
    """Findings that are recorded but do not cause a retry."""

    @property
    def faults(self) -> list[str]:
        """Return the reasons to ask again, sure or doubtful. The most telling comes first."""
        names = dict.fromkeys(name for flaw in self.flaws for name in flaw.faults)
        return sorted(names, key=lambda name: _RANKS.get(name, _RANKS["loop"]))


def failure(source: str, output: str, *faults: str) -> Verdict:
    """Return the verdict on an output of which nothing can be used."""
    return Verdict(output, [Flaw((0, len(source)), (0, len(output)), list(faults), [])])


class Checker:
    """Checks translations from one language into another."""

    def __init__(
        self,
        source: Language,
        target: Language,
        language_model: Path | None = None,
        instruction: str = "",
        tolerate: Collection[str] = (),
        control_tokens: Collection[str] = (),
    ) -> None:
        """Set up the checks. `instruction` is the prompt without a document. Faults in `tolerate` become warnings."""
        self._wording = Wording(source, target, language("en"))
        self._leaks = Leaks(instruction, control_tokens)
        self._copies = CopyCheck(source, target)
        self._language = LanguageCheck(source, target, language_model)
        self._tolerate = set(tolerate)
        self._source, self._target = source, target
        self._source_letters = float(_PRIOR_LETTERS)
        self._output_letters = _PRIOR_LETTERS * length_ratio(source, target)

    def unwrap(self, source: str, output: str) -> str:
        """Return the output without what the model put around it, such as a label or a code fence."""
        return self._wording.unwrap(source, output)

    def is_identified(self, output: str) -> bool:
        """Return whether the identifier names the target language. `check` is more lenient with a short text."""
        return self._language.is_identified(output)

    def check(
        self,
        source: str,
        output: str,
        finish: str = "stop",
        translated_before: str = "",
        source_before: str = "",
        *,
        learn: bool = False,
    ) -> Verdict:
        """Return the flaws and warnings of `output` as a translation of `source`.

        `finish` is the engine's reason for ending the output. If the model was shown the end of the previous chunk's
        translation, `translated_before` is that text and `source_before` is the source that precedes this chunk. With
        `learn`, a flawless translation counts towards the run's own length ratio.
        """
        if finish != "stop" and len(output) < _WORTH_KEEPING:
            return failure(source, output, *_unfinished_faults(source, output, finish))
        if not output.strip():
            return failure(source, output, "empty") if source.strip() else Verdict(output)
        comparison = Comparison(source, output, self._ratio(source, output))
        findings = self._ranked_findings(comparison, translated_before, source_before)
        # A model may write shorter or longer than the language usually is, so its own ratio gets a second hearing.
        if _has_wrong_length(findings) and abs(math.log(self._learnt_ratio / comparison.ratio)) > _OTHER_RATIO:
            second = Comparison(source, output, self._learnt_ratio)
            if not _has_wrong_length(found := self._ranked_findings(second, translated_before, source_before)):
                comparison, findings = second, found
        if finish != "stop":
            return Verdict(output, [_unfinished_rest(comparison, findings, finish)])
        if learn and not findings:
            self._source_letters += comparison.source_letters
            self._output_letters += comparison.output_letters
        warnings = dict.fromkeys(finding.name for finding in findings if finding.level is Level.WARNING)
        return Verdict(output, flaws_of(comparison, findings), list(warnings))

    @property
    def _learnt_ratio(self) -> float:
        return self._output_letters / self._source_letters

    def _ratio(self, source: str, output: str) -> float:
        """Return the length ratio to expect. Until that of an unknown language is learnt, the output has a say."""
        if self._source.length and self._target.length:
            # This keeps the verdict on a right translation the same after a kill as in an undisturbed run.
            return length_ratio(self._source, self._target)
        usual = self._learnt_ratio
        leeway = 1 + _UNKNOWN_RATIO * _PRIOR_LETTERS / self._source_letters
        observed = (letters(output) + 1) / (letters(source) + 1)
        return usual * min(max(math.sqrt(observed / usual), 1 / leeway), leeway)

    def _ranked_findings(self, comparison: Comparison, translated_before: str, source_before: str) -> list[Finding]:
        findings = (
            finding._replace(level=Level.WARNING) if finding.name in self._tolerate else finding
            for finding in self._findings(comparison, translated_before, source_before)
        )
        return sorted(findings, key=lambda finding: _RANKS.get(finding.name, 0))

    def _findings(self, comparison: Comparison, translated_before: str, source_before: str) -> Iterator[Finding]:
        source, output = comparison.source, comparison.output
        yield from self._leaks.findings(comparison)
        yield from comparison.locate("loop", Level.SURE, loops)
        yield from self._wording.findings(comparison)
        if translated_before and repeats_context(source, output, translated_before, source_before):
            yield Finding("context_repeated", Level.SURE, 0, 1)
        if self._source.code != self._target.code:
            copies = list(self._copies.findings(comparison))
            # A page that is in the target language already is right as it is.
            yield from copies if copies and not self._language.is_target(source) else ()
        yield from self._language.findings(comparison)
        yield from comparison.locate("garbled", Level.SURE, _is_garbled)
        yield from length_findings(comparison)
        yield from protection_findings(comparison)
        if has_changed_number(comparison):
            yield comparison.everywhere("numbers", Level.WARNING)
        if len(source.lines) != len(output.lines):
            yield comparison.everywhere("lines", Level.WARNING)


def _has_wrong_length(findings: list[Finding]) -> bool:
    return any(each.level is Level.SURE and each.name in ("omission", "addition", "unrelated") for each in findings)


def _is_garbled(source: Side, output: Side) -> bool:
    return "\ufffd" in output.text and "\ufffd" not in source.text


def _unfinished_faults(source: str, output: str, finish: str) -> list[str]:
    fault = _UNFINISHED.get(finish, "aborted")
    return ["loop", fault] if finish == "length" and loops(Side(source), Side(output)) else [fault]


def _unfinished_rest(comparison: Comparison, findings: list[Finding], finish: str) -> Flaw:
    """Return the one flaw of an output that did not end: from its first fault or its last passage to the end."""
    pairs = comparison.pairs
    last = max((place for place, pair in enumerate(pairs) if pair.target[0] < pair.target[1]), default=0)
    first = min([last, *(finding.first for finding in findings if finding.level is not Level.WARNING)])
    faults = _unfinished_faults(comparison.source.text, comparison.output.text, finish)
    [flaw] = flaws_of(comparison, [Finding(fault, Level.SURE, first, len(pairs)) for fault in faults])
    return flaw
