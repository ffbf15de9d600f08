"""Encoding text word by word, with each word's tokens remembered. That is several times faster than the tokenizer."""

from collections.abc import Callable, Sequence
from itertools import chain

from kletter_hpc.text.tokens import Counter

Encode = Callable[[Sequence[str]], list[list[int]]]

_REMEMBERED_WORDS, _LONGEST_WORD = 200_000, 40
_TRIAL = "Of the (7.) words,  it's\nnot\n\n„so“: é 字。 - a b 1 000 x"


def fastest_encoder(tokenizer: Counter) -> Encode:
    """Return a function like `encode_each`. It goes word by word if that gives the same tokens, as in SentencePiece."""
    by_words = _WordEncoder(tokenizer)
    return by_words if by_words([_TRIAL]) == tokenizer.encode_each([_TRIAL]) else tokenizer.encode_each


class _WordEncoder:
    def __init__(self, tokenizer: Counter) -> None:
        self._tokenizer = tokenizer
        self._known: dict[str, list[int]] = {}

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        known, split = self._known, [text.replace("\n", " ").split(" ") for text in texts]
        new = list(set(chain.from_iterable(split)).difference(known))
        known.update(zip(new, self._tokenizer.encode_each(new), strict=True))
        encoded = [list(chain.from_iterable(map(known.__getitem__, words))) for words in split]
        is_full = len(known) > _REMEMBERED_WORDS
        for word in new:
            if is_full or len(word) > _LONGEST_WORD:
                del known[word]
        return encoded
