"""Identifying the language of a text, with a fastText model such as GlotLID or with the built-in identifier."""

from functools import cache
from pathlib import Path
from typing import Protocol

from kletter_hpc.common.errors import KletterError

# Identifiers cannot be relied on to tell the languages of one group apart.
_GROUPS = (
    "bs hr sr sh cnr", "id ms", "no nb nn", "zh wuu yue", "ar arz ary ars apc acm ajp aeb", "fa prs", "fil tl",
    "uz uzs", "rw rn", "ku ckb sdh", "ps pbt pbu",
)  # fmt: skip


def close_relatives(code: str) -> set[str]:
    """Return the language's code and those of the languages that an identifier may take it for."""
    return next((set(group.split()) for group in _GROUPS if code in group.split()), {code})


class Identifier(Protocol):
    known: set[str]
    """The codes of the languages that it can name."""

    def likeliest(self, text: str) -> str:
        """Return the code of the likeliest language. This may be quicker than `languages`."""

    def languages(self, text: str) -> dict[str, float]:
        """Return the few likeliest languages with their probabilities, likeliest first, by shortest ISO 639 code."""


class BuiltIn:
    """The identifier py3langid, which ships with its model.

    It takes Swiss German for German, so the checks recognise dialects by word lists instead.
    """

    def __init__(self) -> None:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        self._model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        self.known = set(map(_short_code, self._model.labels))

    def likeliest(self, text: str) -> str:
        return _short_code(self._model.classify(text)[0])

    def languages(self, text: str) -> dict[str, float]:
        return {_short_code(code): float(probability) for code, probability in self._model.rank(text)[:5]}


class FastText:
    """An identifier that uses a fastText model file."""

    def __init__(self, file: Path) -> None:
        import fasttext

        try:
            self._model = fasttext.load_model(str(file))
        except (ValueError, MemoryError) as error:
            raise KletterError(f"{file} cannot be loaded as a fastText model ({error})") from None
        self.known = {_short_code(label.removeprefix("__label__")) for label in self._model.get_labels()}

    def likeliest(self, text: str) -> str:
        return next(iter(self.languages(text)), "und")

    def languages(self, text: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for label, probability in zip(*self._model.predict(text.replace("\n", " "), k=5), strict=True):
            code = _short_code(label.removeprefix("__label__"))
            found[code] = min(1.0, found.get(code, 0) + float(probability))
        return found


@cache
def load_identifier(file: Path | None) -> Identifier:
    """Return the fastText identifier in `file`, or the built-in one if there is no file."""
    return FastText(file) if file else BuiltIn()


@cache
def _short_code(label: str) -> str:
    """Return the shortest ISO 639 code for a label, such as "de" for "deu_Latn"."""
    from babel.core import get_global

    code = label.partition("_")[0]
    return get_global("language_aliases").get(code, code).partition("_")[0]
