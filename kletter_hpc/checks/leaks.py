"""Finding what has leaked into an output from the model or its prompt: reasoning, control tokens and context."""

import re
from collections.abc import Collection, Iterator

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.side import Side, shingles, words

_REASONING = re.compile(r"</?(?:think|thinking|reasoning)>")
_BRACKETED = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\s]{1,60}\]")
# These serve where the tokenizer is unknown, as for another tool's output.
_USUAL_CONTROL = re.compile(r"<[|｜].*[|｜]>|\[/?INST\]|<(?:/?s|unk|pad|[be]os|(?:start|end)_of_turn)>")


class Leaks:
    """Recognises the control tokens of a tokenizer and the wording of a prompt."""

    def __init__(self, instruction: str, control_tokens: Collection[str]) -> None:
        self._instruction = list(shingles(words(instruction), 5))
        self._bracketed = {token for token in control_tokens if _BRACKETED.fullmatch(token)}
        self._others = [token for token in control_tokens if token not in self._bracketed and token.strip()]

    def findings(self, comparison: Comparison) -> Iterator[Finding]:
        if _REASONING.search(comparison.output.text) and not _REASONING.search(comparison.source.text):
            yield comparison.everywhere("leaked_reasoning", Level.SURE)
        yield from comparison.locate("leaked_prompt", Level.SURE, self._has_control_token)
        yield from comparison.locate("leaked_prompt", Level.SURE, self._repeats_instruction)

    def _has_control_token(self, source: Side, output: Side) -> bool:
        bracketed = _BRACKETED.findall(output.text) if "<" in output.text or "[" in output.text else ()
        found = {token for token in bracketed if token in self._bracketed or _USUAL_CONTROL.fullmatch(token)}
        return any(token not in source.text for token in (*found, *filter(output.text.__contains__, self._others)))

    def _repeats_instruction(self, source: Side, output: Side) -> bool:
        found = set(filter(output.vocabulary.issuperset, self._instruction))
        return bool(found and (found & shingles(output.words, 5)) - shingles(source.words, 5))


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
