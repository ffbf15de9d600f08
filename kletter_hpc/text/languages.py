"""What is known about a language. Anything particular to one is data, in templates/languages."""

import tomllib
from functools import cache
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES

Words = Annotated[frozenset[str], BeforeValidator(str.split)]
Patterns = tuple[str, ...]
"""Regular expressions, matched against lower-case text."""


class Language(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    code: str
    name: str
    own_names: tuple[str, ...] = ()
    """What it calls itself and English, as a model might in a label."""
    length: float | None = None
    """Letters in a text of this language per letter of the same text in English."""
    probes: tuple[str, ...] = ()
    """Plain sentences that any working engine can translate out of this language."""
    common_words: Words = frozenset()
    """Frequent small words, without those that mostly mark a neighbouring language."""
    ambiguous_words: Words = frozenset()
    """Its words that are spelt like common English ones."""
    dialect_words: Words = frozenset()
    """Frequent words of its dialects that the standard language lacks."""
    translating: Patterns = ()
    """The stems of "translate"."""
    excuses: Patterns = ()
    """Other words of a source that may come out as "translation": German also uses that for a gear ratio."""
    cannot: Patterns = ()
    """Any way to say that something cannot be done. In a source, it excuses a refusal's wording."""
    refusal: Patterns = ()
    """How a model declines."""
    commentary: Patterns = ()
    """How a model speaks of its translation."""
    sign_off: Patterns = ()
    """How a line begins that a model appends."""
    wrapper: Patterns = ()
    """What a model puts, with a colon, before its translation."""


@cache
def language(code: str, name: str | None = None) -> Language:
    """By a code such as de, DE, deu or pt-BR. An unknown code needs a name."""
    from babel import Locale, UnknownLocaleError

    try:
        locale = Locale.parse(code.replace("-", "_"))
        code, name = locale.language, name or locale.english_name
    except (ValueError, UnknownLocaleError):
        name = name or Locale("en").languages.get(code.lower())
    if not name:
        raise KletterError(
            f"'{code}' is no language code that is known here; use one such as 'de', "
            "or give the language's name in translate.target_name or translate.source_name"
        )
    file = TEMPLATES / "languages" / f"{code}.toml"
    return Language(code=code, name=name, **(tomllib.loads(file.read_text("utf-8")) if file.exists() else {}))
