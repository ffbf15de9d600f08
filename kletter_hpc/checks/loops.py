"""Finding loops: repetition in the output that the source does not have."""

import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kletter_hpc.checks.side import Side, phrase_size, words

_LONG_TOKEN = re.compile(r"\S{12,}")
_CHARACTER_RUN = re.compile(r"(.{1,8}?)\1{5,}")
_STRETCHED = re.compile(r"(\S)\1{2,}")


class Run(NamedTuple):
    """A phrase of `period` words that occurs `copies` times in a row."""

    copies: float = 1
    period: int = 0

    @property
    def is_loop(self) -> bool:
        return self.copies >= (6 if self.period == 1 else 4 if self.period < 10 else 3)


def worst_run(sequence: list[str]) -> Run:
    """Return the run of words with the most copies, preferring one that counts as a loop.

    One pass is enough: it follows a period until that breaks, and then takes as the next period the distance to where
    the current pair of words last occurred.
    """
    runs, last, period, matched = [Run()], dict[tuple[str, str], int](), 0, 0
    for index, pair in enumerate(pairwise(["", *sequence, ""])):
        if period and pair[1] == sequence[index - period]:
            matched += 1
        else:
            if period and matched >= 2 * period:
                runs.append(Run(1 + matched / period, period))
            period, matched = index - last.get(pair, index), 2
        last[pair] = index
    return max(runs, key=lambda run: (run.is_loop, run.copies))


def character_run(text: str) -> int:
    """Return the length of the longest repetition without a space, such as "!!!!" or "enenen"."""
    if not _may_repeat(text):
        return 0
    runs = (
        run
        for token in _LONG_TOKEN.findall(text)
        if len(set(token[-12:])) < 9 or len(token) > 30
        for run in _CHARACTER_RUN.finditer(token)
    )
    return max((len(run[0]) for run in runs), default=0)


def _may_repeat(text: str) -> bool:
    """Return whether one to eight characters may occur six times in a row. This quick test rules out most texts."""
    codes = np.frombuffer(text.encode("latin-1", "replace"), np.uint8)
    return any(b"\1" * 5 * period in (codes[period:] == codes[:-period]).tobytes() for period in range(1, 9))


def _phrases(sequence: list[str], size: int) -> NDArray[np.int64]:
    """Return a hash of each run of `size` consecutive words."""
    hashes = np.fromiter(map(hash, sequence), np.int64, len(sequence))
    phrases = hashes[size - 1 :].copy()
    for offset in range(size - 1):
        phrases = phrases * 1_000_003 + hashes[offset : offset + len(phrases)]
    return phrases


def _repeated_share(sequence: list[str]) -> float:
    """Return the share of phrases that repeat an earlier one."""
    phrases = np.sort(_phrases(sequence, phrase_size(sequence)))
    return np.count_nonzero(phrases[1:] == phrases[:-1]) / max(len(phrases), 1)


def _may_loop(sequence: list[str]) -> bool:
    """Return whether the words may loop. This quick test rules out most texts.

    In a loop, many triples of words are repeats, or one occurs three times at even distances.
    """
    ordered = np.sort(triples := _phrases(sequence, 3))
    if 3 * np.count_nonzero(ordered[1:] == ordered[:-1]) > len(triples):
        return True
    if not (is_thrice := ordered[2:] == ordered[:-2]).any():
        return False
    places = np.argsort(triples, kind="stable")
    return bool((is_thrice & (places[2:] + places[:-2] == 2 * places[1:-1])).any())


def loops(source: Side, output: Side) -> bool:
    """Return whether the output repeats characters or words much more than the source does."""
    if (length := character_run(output.prose)) >= 8:
        # Horizontal rules and stretched words ("sooo") may change a little in length when translated.
        source_run = max([character_run(source.prose), *(len(run[0]) for run in _STRETCHED.finditer(source.prose))])
        if length > 3 * source_run + 7:
            return True
    if not _may_loop(output.words):
        return False
    share, run = _repeated_share(output.words), worst_run(output.words)
    if run.is_loop and worst_run(source.words).copies < 0.6 * run.copies:
        # The source's repeats may differ in a word that the translation drops, so it must repeat more overall.
        return share > _repeated_share(source.words) or len(output.words) > 1.3 * len(source.words)
    return share * len(output.words) >= 12 and share > 0.35 and share > _repeated_share(source.words) + 0.3


def is_looping(source: str, tail: str) -> bool:
    """Return whether the end of an unfinished output is so clearly a loop that generation should stop."""
    copies = tail.count(tail[-40:])
    if copies < 4:
        return False
    if (length := character_run(tail)) >= 160:
        return length > 3 * character_run(source)
    run = worst_run(words(tail))
    return run.is_loop and run.copies * run.period >= 40 and worst_run(words(source)).copies < 0.5 * run.copies
