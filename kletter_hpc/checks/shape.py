"""Checks that compare the length, protected text, Markdown structure and numbers of a source and its translation."""

import math
import re
from collections import Counter

from kletter_hpc.checks.side import Side
from kletter_hpc.text import protect

_MARKUP = re.compile(r"^[ \t]{0,8}(?:(#{1,6}) |(\|).*\|\s*$|([-*+•–]|\d{1,3}[.)]) )", re.MULTILINE)
_NUMBER = re.compile(r"[0-9][0-9]*(?:[.,'\u00a0\u202f ]\d{3}\b)*")
_SEARCHED = 50


def length_deviation(source: Side, output: Side, expected_ratio: float | None) -> float:
    """Return how far the output's length is from the expected one, scaled so that -1 to 1 is acceptable.

    A negative value means too short. Short texts vary more, so they get more room.
    """
    slack = 4  # These extra letters keep a text of a word or two from giving an extreme ratio.
    ratio = math.log((output.length + slack) / (source.length * (expected_ratio or 1) + slack))
    spread, extra_tolerance = 1 / math.sqrt(source.length + slack), 0 if expected_ratio else 0.35
    return ratio / ((0.26 + 3.2 * spread if ratio < 0 else 0.36 + 3.4 * spread) + extra_tolerance)


def lost(source: Side, output: Side) -> set[str]:
    """Return the kinds of protected text that the output has lost: "code" (which includes maths) and "url"."""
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
    """Return whether the output has a URL that the source lacks."""
    return output.prose != output.body and bool(
        set(protect.URL.findall(output.body)) - set(protect.URL.findall(source.body))
    )


def loses_markup(source: Side, output: Side) -> bool:
    """Return whether the output has lost a heading, a table row or most of the list items."""

    def count(side: Side) -> Counter[str]:
        return Counter(heading or row or "item" for heading, row, _ in _MARKUP.findall(side.body))

    if not (before := count(source)):
        return False
    after = count(output)
    # In plain text a dash or a number often just begins a line.
    items_lost = before["item"] >= 3 and after["item"] < before["item"] / 2
    return items_lost or any(after[kind] < number for kind, number in before.items() if kind != "item")


def numbers_differ(source: Side, output: Side) -> bool:
    """Return whether the two sides hold different numbers, ignoring thousands separators."""

    def numbers(side: Side) -> set[str]:
        return {re.sub(r"\D", "", number).lstrip("0") for number in _NUMBER.findall(side.prose)} - {""}

    before, after = numbers(source), numbers(output)
    # A small number that only one side has is excused, since the other may spell it out.
    return bool(before - after and after - before) or any(len(number) > 2 for number in before ^ after)
