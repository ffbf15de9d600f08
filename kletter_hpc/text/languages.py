"""Facts about languages. Everything that is specific to one language is data in templates/languages."""

import tomllib
from functools import cache
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.text.scripts import unicode_scripts

_USUAL_LENGTH = 1.1

Words = Annotated[frozenset[str], BeforeValidator(str.split)]
Patterns = tuple[str, ...]
"""Regular expressions that are matched against lower-case text."""


class Language(BaseModel):
    """A language, with the word lists and patterns that the checks use for it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    code: str
    tag: str
    """The code with the script and region that were given, as in pt-BR."""
    name: str
    own_names: tuple[str, ...] = ()
    """The language's names for itself and for English, which a model might use as a label."""
    scripts: frozenset[str] = frozenset()
    """The ISO 15924 codes of the scripts that it is written in. It is empty for an unknown language."""
    length: float | None = None
    """The letters of a text in this language per letter of the same text in English. A task also learns its own."""
    probes: tuple[str, ...] = ()
    """Plain sentences that any working engine can translate out of this language."""
    common_words: Words = frozenset()
    """Frequent short words, except those that are more typical of a related language."""
    ambiguous_words: Words = frozenset()
    """Words of this language that are spelt like common English ones."""
    dialect_words: Words = frozenset()
    """Frequent words of its dialects that the standard language lacks."""
    translating: Patterns = ()
    """The stems of its words for "translate"."""
    excuses: Patterns = ()
    """Other words in a source that may rightly come out as "translation", as "gear ratio" does in German."""
    cannot: Patterns = ()
    """Ways to say that something cannot be done. If the source has one, a refusal's wording may come from it."""
    refusal: Patterns = ()
    """Phrases with which a model declines to translate."""
    commentary: Patterns = ()
    """Phrases with which a model comments on its translation."""
    sign_off: Patterns = ()
    """The first words of a closing line that a model appends to its translation."""
    wrapper: Patterns = ()
    """Phrases that a model puts before its translation, followed by a colon."""


@cache
def language(code: str, name: str | None = None) -> Language:
    """Return the language with a code such as de, DE, deu or pt-BR. An unknown code needs a `name`."""
    from babel import Locale, UnknownLocaleError

    script, (_, *subtags) = None, code.replace("_", "-").split("-")
    try:
        locale = Locale.parse(code.replace("-", "_"))
        script = locale.script if len(code.replace("-", "_").partition("_")[2]) >= 4 else None
        code, name = locale.language, name or locale.english_name
    except ValueError, UnknownLocaleError:
        name = name or Locale("en").languages.get(code.lower())
    if not name:
        raise KletterError(
            f"there is no language code '{code}'; use one such as 'de', "
            "or give the language's name in translate.target_name or translate.source_name"
        )
    file = TEMPLATES / "languages" / f"{code}.toml"
    data = tomllib.loads(file.read_text("utf-8")) if file.exists() else {}
    scripts = frozenset(each for code in ([script] if script else _scripts(code)) for each in unicode_scripts(code))
    return Language(code=code, tag="-".join([code, *subtags]), name=name, scripts=scripts, **data)


def length_ratio(source: Language, target: Language) -> float:
    """Return the usual number of translated letters for each letter of the source."""
    return (target.length or _USUAL_LENGTH) / (source.length or _USUAL_LENGTH)


def _scripts(code: str) -> set[str]:
    """Return the scripts in which CLDR has the language: its usual one, and any others, as Serbian has two."""
    from babel.core import get_global

    tags = (tag for key, tag in get_global("likely_subtags").items() if key.partition("_")[0] == code.lower())
    return {tag.split("_")[1] for tag in tags}
