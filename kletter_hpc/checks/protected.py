"""Checking that protected text and Markdown structure have survived."""

import re
from collections import Counter
from collections.abc import Iterator

from kletter_hpc.checks.comparison import Comparison, Finding, Level
from kletter_hpc.checks.side import Side
from kletter_hpc.text import protect

_MARKUP = re.compile(r"\n[ \t]{0,8}(?:(#{1,6}) |(\|).*\|[^\S\n]*$|([-*+•–]|\d{1,3}[.)]) )", re.MULTILINE)
# A right translation changes the words and the decimal signs of a formula, and the wording that a tag shows.
_FREE_IN_MATHS = re.compile(r"\\(?:text|mbox|mathrm|operatorname)[a-z]{0,4} ?\{[^{}]{0,200}\}|\{,\}|[\s.,;，。]")
_FREE_IN_TAGS = re.compile(
    r"""\s(?:title|alt|placeholder|content|value|[\w-]{0,20}label)=(?:"[^"]*"|'[^']*')|\s|/(?=>)"""
)
_FAULTS = {"url": "lost_url", "link": "lost_url", "address": "lost_url", "handle": "lost_url"}
_SEARCHED = 50


def protection_findings(comparison: Comparison) -> Iterator[Finding]:
    source, output = comparison.source, comparison.output
    if source.blocks and Counter(map(str.strip, source.blocks)) - Counter(map(str.strip, output.blocks)):
        yield comparison.everywhere("lost_protected", Level.SURE)
    elif len(output.blocks) > len(source.blocks):
        yield comparison.everywhere("addition", Level.SURE)
    for name, parts in _lost(source, output).items():
        places = [place for place, sides in enumerate(comparison.passages) if parts & _lost(*sides).get(name, set())]
        findings = [Finding(name, Level.SURE, place, place + 1) for place in places]
        yield from findings or [comparison.everywhere(name, Level.SURE)]
    yield from comparison.locate("lost_markup", Level.SURE, _loses_structure)
    if output.prose != output.body and set(protect.URL.findall(output.body)) - set(protect.URL.findall(source.body)):
        yield comparison.everywhere("added_url", Level.WARNING)


def _lost(source: Side, output: Side) -> dict[str, set[str]]:
    """Return the protected parts of the source that the output lacks, by the name of the fault."""
    if source.prose == source.body:
        return {}
    lost: dict[str, set[str]] = {}
    missing = _parts(source) - (present := _parts(output))
    for number, (kind, part) in enumerate(sorted(missing)):
        # A part may be there and no longer match, as when a letter now follows its backtick.
        is_there = (kind, part) in present or (number < _SEARCHED and part in _comparable(kind, output.body))
        if kind == "tag" or not is_there:
            lost.setdefault(_FAULTS.get(kind, "lost_protected"), set()).add(part)
    return lost


def _parts(side: Side) -> Counter[tuple[str, str]]:
    matches = protect.protected_parts(side.body)
    return Counter((kind := match.lastgroup or "", _comparable(kind, match[0])) for match in matches)


def _comparable(kind: str, text: str) -> str:
    return _FREE_IN_MATHS.sub("", text) if kind == "maths" else _FREE_IN_TAGS.sub("", text) if kind == "tag" else text


def _loses_structure(source: Side, output: Side) -> bool:
    """Return whether the output has lost a heading, a table row or most of the list items."""

    def count(side: Side) -> Counter[str]:
        return Counter(heading or row or "item" for heading, row, _ in _MARKUP.findall("\n" + side.body))

    if not (before := count(source)):
        return False
    after = count(output)
    # In plain text a dash or a number often just begins a line.
    items_lost = before["item"] >= 3 and after["item"] < before["item"] / 2
    return items_lost or any(after[kind] < number for kind, number in before.items() if kind != "item")
