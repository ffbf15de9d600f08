"""Writing systems: how long a text is in any of them, and which of its letters belong to which."""

from functools import cache

import numpy as np
import regex
from numpy.typing import NDArray

TENTHS = 10
# A character of these scripts says as much as so many tenths of a Latin letter.
_WEIGHTS = {r"[\p{L}\p{M}\p{N}]": 10, r"\p{Han}": 27, r"[\p{Hira}\p{Kana}]": 14, r"\p{Hang}": 22, r"\p{Ethi}": 16}
_CODE_POINTS = 0x20000
_COMPOSITE = {
    "Jpan": ("Hani", "Hira", "Kana"),
    "Kore": ("Hang",),
    "Hans": ("Hani",),
    "Hant": ("Hani",),
    "Aran": ("Arab",),
}


@cache
def _weights() -> NDArray[np.int64]:
    weights, characters = np.zeros(_CODE_POINTS, np.int64), "".join(map(chr, range(_CODE_POINTS)))
    for pattern, weight in _WEIGHTS.items():
        for match in regex.finditer(rf"(?:(?=[\p{{L}}\p{{M}}\p{{N}}]){pattern})+", characters):
            weights[match.start() : match.end()] = weight
    return weights


def letters_before(text: str) -> NDArray[np.int64]:
    """Return the length of the text before each offset, and before its end, in tenths of a letter.

    Letters and digits are counted with weights, so that a text and its translation are about as long in any script.
    """
    codes = np.frombuffer(f" {text}".encode("utf-32-le", "surrogatepass"), np.uint32)
    return _weights().take(codes, mode="clip").cumsum()


def letters(text: str) -> float:
    """Return the length of a text in letters, as `letters_before` counts them."""
    return letters_before(text).item(-1) / TENTHS


@cache
def script_of(character: str) -> str | None:
    """Return the ISO 15924 code of a letter's script, or None for a sign that several scripts use."""
    if not character.isalpha():
        return None
    return next((code for code in _known_scripts() if regex.match(rf"\p{{Script={code}}}", character)), None)


@cache
def _known_scripts() -> list[str]:
    """Return the scripts in which some language is usually written."""
    from babel.core import get_global

    codes = {code for tag in get_global("likely_subtags").values() for code in unicode_scripts(tag.split("_")[1])}
    return sorted(filter(_is_in_unicode, codes - {"Zyyy", "Zinh", "Zzzz"}), key=lambda code: (code != "Latn", code))


def _is_in_unicode(code: str) -> bool:
    try:
        return bool(regex.compile(rf"\p{{Script={code}}}"))
    except regex.error:
        return False


def unicode_scripts(code: str) -> tuple[str, ...]:
    """Return the scripts of Unicode that an ISO 15924 code stands for. Japanese, for one, has three."""
    return _COMPOSITE.get(code, (code,))
