"""Finding a number that has changed, whatever way each language has of writing it."""

import re
import unicodedata
from itertools import islice

from kletter_hpc.checks.comparison import Comparison
from kletter_hpc.checks.side import Side

_ONLY_DIGITS = bytes(code if chr(code) in "0123456789" else ord(" ") for code in range(256))
_DIGITS = re.compile(r"\d+")
# A number may have separators inside, and Chinese and Japanese count in tens of thousands.
_NUMBER = re.compile(r"\d+(?:(?:[.,:'٫٬]|[ \u00a0\u202f](?=\d{3}(?!\d))|[万萬亿億만억] ?)\d+)*")
_TIME = re.compile(r"(?<!\d)(\d\d?)(?:[:.](\d\d))?(?=(?:(?: ?[-–] ?| to )[\d:.]{1,5})? ?([ap])\.?m\b)", re.IGNORECASE)
_MEASURE = re.compile(
    r"(?<![\d,])(\d[\d,]{0,12}(?:\.\d{1,6})?)(?=(?:(?: to | and |[-–])[\d,.]{1,12})?[ -]?([a-zA-Z°]{1,9}))"
)
# A translator may turn these units into metric ones.
_FACTORS = {
    "miles?|mph": (1.609,), "inch(?:es)?": (2.54, 25.4), "feet|foot|ft": (0.3048, 30.48), "yards?": (0.914,),
    "pounds?|lbs?": (0.4536,), "ounces?|oz": (28.35,), "gallons?": (3.785,), "acres?": (0.405,),
}  # fmt: skip
_FAHRENHEIT = re.compile("degrees?|°?F|°|s")
_DECIMAL = re.compile(r"\d+(?:\.\d+)?")
_ROUNDING = 0.06
_MOST_NUMBERS = 200


def has_changed_number(comparison: Comparison) -> bool:
    """Return whether some passage has lost a number of its source, and has a new one of about the same size."""
    source, output = comparison.source.body, comparison.output.body
    if _digit_runs(source) == _digit_runs(output):
        return False
    passages = ((source[slice(*pair.source)], output[slice(*pair.target)]) for pair in comparison.pairs)
    return any(_is_changed(Side(a), Side(b)) for a, b in passages if _digit_runs(a) != _digit_runs(b))


def _digit_runs(text: str) -> list[bytes]:
    """Return the runs of ASCII digits. This is many times quicker than a pattern, and rules out most texts."""
    return sorted(text.encode(errors="replace").translate(_ONLY_DIGITS).split())


def _is_changed(source: Side, output: Side) -> bool:
    # A lost or a new number alone is no sign: numbers are spelled out, and months become numbers.
    before, after = (set(_NUMBER.findall(side.prose)) for side in (source, output))
    if before <= after or after <= before:
        return False
    converted, conversions = _conversions(source.prose, after)
    lost, new = _unmatched(before, after | converted), _unmatched(after, before | conversions)
    return any(_are_alike(old, other) for old in lost for other in new)


def _are_alike(first: str, second: str) -> bool:
    shares_a_digit = first[:1] == second[:1] or first[-1:] == second[-1:]
    return abs(len(first) - len(second)) <= shares_a_digit or int(first[:9]) + int(second[:9]) < 30


def _conversions(source: str, numbers: set[str]) -> tuple[set[str], set[str]]:
    """Return the source's times and measures that the output gives in other units, and the numbers that they became."""
    times = {hour: str(int(hour) % 12 + 12 * (half in "pP")) for hour, _, half in _TIME.findall(source)}
    given = {part.lstrip("0") for number in numbers for part in _DIGITS.findall(number)}
    converted, conversions = {hour for hour in times if times[hour].lstrip("0") in given}, set(times.values())
    values = {each: float(plain) for each in numbers if _DECIMAL.fullmatch(plain := each.replace(",", "."))}
    for number, unit in _MEASURE.findall(source)[:_MOST_NUMBERS]:
        value = float(number.replace(",", ""))
        metric = [value * each for units, factors in _FACTORS.items() if re.fullmatch(units, unit) for each in factors]
        for expected in [(value - 32) / 1.8, value / 1.8] if _FAHRENHEIT.fullmatch(unit) else metric:
            if near := {each for each, other in values.items() if abs(other - expected) <= _ROUNDING * expected + 0.6}:
                converted, conversions = converted | {number}, conversions | near
    return converted, conversions


def _unmatched(numbers: set[str], others: set[str]) -> set[str]:
    """Return the digits of those numbers that are not among the others, either whole or part by part."""
    known = {_plain(part).rstrip("0") for number in others for part in (number, *_DIGITS.findall(number))} | {""}

    def is_known(number: str) -> bool:
        return _plain(number).rstrip("0") in known

    unmatched = (
        each for each in sorted(numbers) if not is_known(each) and not all(map(is_known, _DIGITS.findall(each)))
    )
    return set(map(_plain, islice(unmatched, _MOST_NUMBERS)))


def _plain(number: str) -> str:
    """Return a number's digits in ASCII, without separators and leading zeros."""
    return "".join(str(unicodedata.digit(digit)) for digit in number if digit.isdecimal()).lstrip("0")
