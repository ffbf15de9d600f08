"""Signals: counts that compare a translation with its source, taken while both texts are at hand.

Every signal is a count, so a document's signals are the sums of its chunks' signals.
"""

import re
import string
import zlib

from kletter_hpc.text.words import cased_words

# The first mark is written apart from the rest, which lets the search skip straight to one.
_SENTENCE_END = re.compile(r"[.!?。][.!?。]*(?:[\"'”“’»«)]*\s|[\"'”“’»«)]*$)")
_MARKS = {"commas": ",", "questions": "?", "exclamations": "!", "colons": ":;", "brackets": "()[]", "quotes": '"“”„«»'}
SIDE = ("characters", "words", "distinct", "compressed", "sentences", "lines", "numbers", "capitals", *_MARKS)
_STEM = 4
_PLAIN = (string.ascii_letters + string.digits + " ").encode()

SIGNALS = (
    *(f"{side}_{name}" for side in ("source", "target") for name in SIDE),
    *("copied", "lower_case", "numbers_kept", "names", "names_kept", "long", "cognates", "same_ending"),
)


def pair_signals(source: str, target: str) -> list[int]:
    """Return the signals of a source and its translation, in the order of `SIGNALS`."""
    (source_counts, source_words), (target_counts, target_words) = _side(source), _side(target)
    shared = source_words & target_words
    lower = {word for word in filter(str.islower, source_words) if len(word) > 3}
    names = {
        word
        for word in source_words - lower
        if len(word) > 2 and word[0].isupper() and word.lower() not in source_words
    }
    long_stems = {word[:_STEM].lower() for word in source_words if len(word) > 5}
    ending = source.rstrip()[-1:], target.rstrip()[-1:]
    return [
        *source_counts,
        *target_counts,
        len(lower & shared),
        len(lower),
        sum(map(str.isdigit, shared)),
        len(names),
        len(names & shared),
        len(long_stems),
        len(long_stems & {word[:_STEM].lower() for word in target_words if len(word) > 5}),
        int(ending[0].isalnum() == ending[1].isalnum()),
    ]


def _side(text: str) -> tuple[list[int], set[str]]:
    """Return the counts of one text, in the order of `SIDE`, and its distinct words."""
    words = cased_words(text)
    distinct, encoded = set(words), text.encode()
    signs = encoded.translate(None, _PLAIN).decode()
    counts = [
        len(text),
        len(words),
        len(distinct),
        len(zlib.compress(encoded, 1)),
        len(_SENTENCE_END.findall(text)),
        signs.count("\n") + 1,
        sum(map(str.isdigit, distinct)),
        sum(map(str.isupper, distinct)),
        *(sum(map(signs.count, marks)) for marks in _MARKS.values()),
    ]
    return counts, distinct
