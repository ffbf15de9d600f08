"""What a translation has in common with its source, counted while both are in hand.

Every signal is a count, so that a document's are the sums of its chunks'.
"""

import re
import string
import zlib

from kletter_hpc.text.words import cased_words

# With a first mark of its own, the search skips to where one is.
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
    (own, source_words), (other, target_words) = _side(source), _side(target)
    shared = source_words & target_words
    lower = {word for word in filter(str.islower, source_words) if len(word) > 3}
    names = {
        word
        for word in source_words - lower
        if len(word) > 2 and word[0].isupper() and word.lower() not in source_words
    }
    long = {word[:_STEM].lower() for word in source_words if len(word) > 5}
    ending = source.rstrip()[-1:], target.rstrip()[-1:]
    return [
        *own,
        *other,
        len(lower & shared),
        len(lower),
        sum(map(str.isdigit, shared)),
        len(names),
        len(names & shared),
        len(long),
        len(long & {word[:_STEM].lower() for word in target_words if len(word) > 5}),
        int(ending[0].isalnum() == ending[1].isalnum()),
    ]


def _side(text: str) -> tuple[list[int], set[str]]:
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
