"""Identifying the language of a text, with a fastText model such as GlotLID or with the built-in identifier."""

from functools import cache
from pathlib import Path
from typing import Protocol

from kletter_hpc.common.errors import KletterError


class Identifier(Protocol):
    def languages(self, text: str) -> dict[str, float]:
        """The likeliest few with their probabilities, the likeliest first. Codes are the shortest of ISO 639."""


class BuiltIn:
    """py3langid, which carries its model. It takes Swiss German for German, so dialects are told by their words."""

    def __init__(self) -> None:
        from py3langid.langid import MODEL_FILE, LanguageIdentifier

        if not hasattr(LanguageIdentifier, "from_model_file"):
            raise KletterError("identifying languages needs py3langid 0.4, which cannot share COMET's environment")
        self._model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

    def languages(self, text: str) -> dict[str, float]:
        return {_short_code(code): float(probability) for code, probability in self._model.rank(text)[:5]}


class FastText:
    def __init__(self, file: Path) -> None:
        import fasttext

        try:
            self._model = fasttext.load_model(str(file))
        except (ValueError, MemoryError) as error:
            raise KletterError(f"{file} is no fastText model ({error})") from None

    def languages(self, text: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for label, probability in zip(*self._model.predict(text.replace("\n", " "), k=5), strict=True):
            code = _short_code(label.removeprefix("__label__"))
            found[code] = min(1.0, found.get(code, 0) + float(probability))
        return found


@cache
def load_identifier(file: Path | None) -> Identifier:
    return FastText(file) if file else BuiltIn()


@cache
def _short_code(label: str) -> str:
    """deu_Latn is de."""
    from babel.core import get_global

    code = label.partition("_")[0]
    return get_global("language_aliases").get(code, code).partition("_")[0]
