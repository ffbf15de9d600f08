"""The checker, which runs every check on a translation and sorts the findings into faults and warnings."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kletter_hpc.checks import shape
from kletter_hpc.checks.language import LanguageCheck
from kletter_hpc.checks.loops import loops
from kletter_hpc.checks.side import Side, shingles, words
from kletter_hpc.checks.wording import Wording, leaks_reasoning, repeats_context
from kletter_hpc.text.languages import Language, language

_UNFINISHED = {"length": "cut_off", "repetition": "loop"}
_ODD_LENGTH = 0.7


@dataclass
class Verdict:
    """A translation together with what the checks found wrong with it."""

    text: str
    faults: list[str] = field(default_factory=list)
    """The reasons to retry the translation and, if they persist, to reject it. The most telling comes first."""
    warnings: list[str] = field(default_factory=list)
    """Findings that are recorded but do not cause a retry."""


class Checker:
    """Checks translations from one language into another."""

    def __init__(
        self,
        source: Language,
        target: Language,
        language_model: Path | None = None,
        instruction: str = "",
        tolerate: Collection[str] = (),
    ) -> None:
        """Set up the checks. `instruction` is the prompt without a document. Faults in `tolerate` become warnings."""
        english = language("en")
        self._wording = Wording(source, target, english)
        self._language = LanguageCheck(source, target, english, language_model)
        self._instruction = list(shingles(words(instruction), 5))
        self._tolerate = set(tolerate)
        self._source, self._target = source, target
        self._ratio = target.length / source.length if target.length and source.length else None

    def unwrap(self, source: str, output: str) -> str:
        """Return the output without what the model put around it, such as a label or a code fence."""
        return self._wording.unwrap(source, output)

    def check(
        self, source: str, output: str, finish: str = "stop", translated_before: str = "", source_before: str = ""
    ) -> Verdict:
        """Return the faults and warnings of `output` as a translation of `source`.

        `finish` is the engine's reason for ending the output. If the model was shown the end of the previous chunk's
        translation, `translated_before` is that text and `source_before` is the source that precedes this chunk.
        """
        verdict = Verdict(output)
        source_side, output_side = Side(source), Side(output)
        if finish != "stop":
            fault = _UNFINISHED.get(finish, "aborted")
            verdict.faults = ["loop", fault] if finish == "length" and loops(source_side, output_side) else [fault]
        elif not output.strip():
            verdict.faults = ["empty"] if source.strip() else []
        else:
            for name, is_fault in self._findings(source_side, output_side, translated_before, source_before):
                (verdict.faults if is_fault and name not in self._tolerate else verdict.warnings).append(name)
        return verdict

    def _findings(
        self, source: Side, output: Side, translated_before: str, source_before: str
    ) -> Iterator[tuple[str, bool]]:
        """Yield the name of each finding, and whether it is a fault rather than a warning."""
        wording, language_check = self._wording, self._language
        deviation = shape.length_deviation(source, output, self._ratio)
        copied = language_check.copies(source, output)
        other = None if copied else language_check.other_language(source, output)
        # Without a word list for the target, the identifier could take every document for a closely related language.
        surely_other = bool(other and (self._target.common_words or other == self._source.code != self._target.code))
        lost = shape.lost(source, output)
        faults = {
            "leaked_reasoning": leaks_reasoning(source, output),
            "loop": loops(source, output),
            "refusal": wording.refuses(source, output, abs(deviation) > 1),
            "leaked_prompt": wording.leaks_prompt(source, output, self._instruction),
            "context_repeated": bool(translated_before)
            and repeats_context(source, output, translated_before, source_before),
            "commentary": wording.comments(source, output)
            or (not copied and not other and language_check.chatters(source, output)),
            "copied_source": copied,
            "wrong_language": surely_other or language_check.in_dialect(source, output),
            "garbled": "\ufffd" in output.text and "\ufffd" not in source.text,
            "answer": wording.answers(source, output),
            "omission": deviation < (-_ODD_LENGTH if len(output.lines) <= 0.6 * len(source.lines) else -1)
            or (len(source.words) >= 3 and not output.words),
            "addition": deviation > 1 or len(output.blocks) > len(source.blocks),
            "lost_protected": "code" in lost,
            "lost_url": "url" in lost,
            "lost_markup": shape.loses_markup(source, output),
        }
        warnings = {
            "numbers": shape.numbers_differ(source, output),
            "added_url": shape.adds_url(source, output),
            "lines": len(source.lines) != len(output.lines),
            "length": _ODD_LENGTH < abs(deviation) <= 1,
            "language": bool(other) and not surely_other,
        }
        yield from ((name, True) for name, found in faults.items() if found)
        yield from ((name, False) for name, found in warnings.items() if found)
