"""Length, protected text, Markdown structure and numbers."""

import math
import re
from collections import Counter

from kletter_hpc.checks.side import Side
from kletter_hpc.text import protect

_MARKUP = re.compile(r"^[ \t]{0,8}(?:(#{1,6}) |(\|).*\|\s*$|([-*+•–]|\d{1,3}[.)]) )", re.MULTILINE)
_NUMBER = re.compile(r"[0-9][0-9]*(?:[.,'\u00a0\u202f ]\d{3}\b)*")
_SEARCHED = 50


def length_deviation(source: Side, output: Side, expected_ratio: float | None) -> float:
    """How far the length is off: -1 and 1 are the bounds of a translation. Short texts vary more."""
    slack = 4  # letters, so that a word or two is judged by its difference
    ratio = math.log((output.length + slack) / (source.length * (expected_ratio or 1) + slack))
    spread, unknown = 1 / math.sqrt(source.length + slack), 0 if expected_ratio else 0.35
    return ratio / ((0.26 + 3.2 * spread if ratio < 0 else 0.36 + 3.4 * spread) + unknown)


def lost(source: Side, output: Side) -> set[str]:
    """The kinds of protected text that the output lacks: code (maths too) and url."""
    if Counter(block.strip() for block in source.blocks) - Counter(block.strip() for block in output.blocks):
        kinds = {"code"}
    else:
        kinds = set()
    if source.prose == source.body:
        return kinds
    wanted = {match[0]: "url" if match["url"] else "code" for match in protect.PROTECTED.finditer(source.body)}
    missing = sorted(wanted.keys() - {match[0] for match in protect.PROTECTED.finditer(output.body)})
    # A span may be there and no longer match, as when a letter now follows its backtick.
    return kinds | {wanted[span] for i, span in enumerate(missing) if i >= _SEARCHED or span not in output.body}


def adds_url(source: Side, output: Side) -> bool:
    return output.prose != output.body and bool(
        set(protect.URL.findall(output.body)) - set(protect.URL.findall(source.body))
    )


def loses_markup(source: Side, output: Side) -> bool:
    def count(side: Side) -> Counter[str]:
        return Counter(heading or row or "item" for heading, row, _ in _MARKUP.findall(side.body))

    if not (before := count(source)):
        return False
    after = count(output)
    # In plain text a dash or a number often just begins a line.
    items_lost = before["item"] >= 3 and after["item"] < before["item"] / 2
    return items_lost or any(after[kind] < number for kind, number in before.items() if kind != "item")


def numbers_differ(source: Side, output: Side) -> bool:
    def numbers(side: Side) -> set[str]:
        return {re.sub(r"\D", "", number).lstrip("0") for number in _NUMBER.findall(side.prose)} - {""}

    before, after = numbers(source), numbers(output)
    # Small numbers are spelt out in one language and not in the other.
    return bool(before - after and after - before) or any(len(number) > 2 for number in before ^ after)
