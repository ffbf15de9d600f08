"""A source aligned with its translation, which is what each check is given, and the findings that it returns."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from kletter_hpc.checks.side import Side
from kletter_hpc.text.align import Measured, align


class Level(Enum):
    SURE = auto()
    """The passage is wrong, and is never accepted."""
    DOUBT = auto()
    """The passage may be right. It is asked again once, and accepted with a warning if the model holds to it."""
    WARNING = auto()
    """The finding is only recorded."""


class Finding(NamedTuple):
    """Something that is wrong with the aligned pairs from `first` up to `end`."""

    name: str
    level: Level
    first: int
    end: int


Test = Callable[[Side, Side], object]
"""A function of a source and an output, whose result is true if something is wrong."""


class Comparison:
    """A source and an output, whole and as pairs of matching passages."""

    def __init__(self, source: str, output: str, ratio: float) -> None:
        """Align the texts. `ratio` is the usual number of translated letters for each letter of the source."""
        self.source, self.output, self.ratio = Side(source), Side(output), ratio
        sides = Measured(self.source.body), Measured(self.output.body)
        self.source_letters, self.output_letters = sides[0].length, sides[1].length
        self.pairs = align(*sides, ratio)

    @cached_property
    def passages(self) -> list[tuple[Side, Side]]:
        """Return both sides of each pair. Most texts pass the checks as wholes, and never need these."""
        source, output = self.source.body, self.output.body
        return [(Side(source[slice(*pair.source)]), Side(output[slice(*pair.target)])) for pair in self.pairs]

    def everywhere(self, name: str, level: Level) -> Finding:
        return Finding(name, level, 0, len(self.pairs))

    def in_passages(self, name: str, level: Level, test: Test) -> list[Finding]:
        """Return a finding for each pair of passages that fails the test."""
        return [Finding(name, level, place, place + 1) for place, sides in enumerate(self.passages) if test(*sides)]

    def locate(self, name: str, level: Level, test: Test) -> Iterator[Finding]:
        """If the whole fails the test, yield the passages that do. If none does by itself, the whole is to blame."""
        if test(self.source, self.output):
            yield from self.in_passages(name, level, test) or [self.everywhere(name, level)]
