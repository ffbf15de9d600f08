"""The glossary of a run, which is bound to the file's content as a model is to its weights."""

from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import sha256
from kletter_hpc.common.hub import Model
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.text.glossary import Glossary, read_glossary
from kletter_hpc.text.languages import Language

KEY = "translate.glossary"
MOST_TERMS = 100
"""The most terms in one request, so that a prompt's length has a bound."""


def resolve_glossary(name: str, path: Path) -> Model:
    return Model(name=name, revision=None, commit=None, path=path, digest=_digest(path))


def glossary_of(settings: RunSettings) -> Glossary | None:
    """Return the run's glossary, if it has one. Raise an error if its file has changed since the run was submitted."""
    if not (file := settings.models.get(KEY)):
        return None
    if _digest(file.path) != file.digest:
        raise KletterError(f"{KEY}: {file.path} has changed; restore it, or run or submit with --accept-changes")
    return _read(file.path, file.digest, *settings.languages)


_glossaries: dict[tuple[str, str, str], Glossary] = {}


def _read(path: Path, digest: str, source: Language, target: Language) -> Glossary:
    if (key := (digest, source.tag, target.tag)) not in _glossaries:
        _glossaries[key] = read_glossary(path, source, target)
    return _glossaries[key]


def _digest(path: Path) -> str:
    try:
        return sha256(path)[:16]
    except OSError as error:
        raise KletterError(f"{KEY}: cannot read {path} ({error.strerror})") from None
