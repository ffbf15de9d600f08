"""A run's identity: the settings that decide its translations. They are fixed by its first translated chunk."""

from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate.records import ShardManifest, Translated, decode
from kletter_hpc.store import files
from kletter_hpc.store.record import Record

# These settings may change during a run. Files are identified by their content, so they may move, and checks may be
# eased when one holds up a run.
_MAY_CHANGE = (
    "input.paths",
    "translate.max_attempts",
    "translate.probes",
    "checks.language_model",
    "quality.model",
    "quality.encoder",
    "select.tokenizer",
)


class Identity(Record):
    """The content of identity.json."""

    settings: dict[str, Any]
    slots: int
    """The concurrency that strands are cut for, kept so that changing it changes no prompt."""


def settings_of(settings: RunSettings) -> dict[str, Any]:
    """Return the settings that decide the translations, under the names that a user knows them by."""
    config, engine = settings.config, settings.config.engine
    tables = config.model_dump(mode="json", include={"input", "translate", "sampling"})
    tables["engine"] = {"kind": engine.kind, "prefix": engine.prefix, "model": engine.model}
    tables["engine.args"] = engine.output_args
    fixed = {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}
    fixed["translate.prompt"] = f"text {fingerprint(settings.prompt)}"
    fixed |= settings.further_identity | {key: f"files {model.digest}" for key, model in settings.models.items()}
    return {key: value for key, value in fixed.items() if key not in _MAY_CHANGE} | {
        "the input files": settings.corpus_key
    }


class CommittedShard(ShardManifest):
    """A shard's manifest as it is stored. Its copy of the identity outlasts the loss of identity.json."""

    identity: Identity | None = None


def read(run: RunFolder) -> Identity | None:
    """Return the identity in identity.json, or None if that file is missing or damaged."""
    return Identity.read_if_whole(run.path / "identity.json")


def recall(run: RunFolder) -> Identity | None:
    """Return the identity from whichever of its copies is left, or None if nothing is translated or no copy is."""
    if identity := read(run):
        return identity
    for path in run.path.glob("work/translate/*.json"):
        if (shard := CommittedShard.read_if_whole(path)) and shard.identity:
            return shard.identity
    return _identity_of(run.settings) if run.exists and _has_translations(run) else None


def restore(run: RunFolder) -> None:
    """Write identity.json again if it was lost."""
    if not read(run) and (identity := recall(run)):
        files.replace(run.path / "identity.json", identity.encode())


def fix(run: RunFolder) -> Identity:
    """Bind all later translations to this run's settings. Call this before saving a translation."""
    if not (identity := read(run)):
        files.create(run.path / "identity.json", _identity_of(run.settings).encode())
        identity = Identity.read(run.path / "identity.json")
    refuse_other(identity, run, run.settings)
    return identity


def refuse_changes(run: RunFolder, settings: RunSettings, *, adopt: bool = False) -> None:
    """Refuse settings that the run's translations were not made with, or may not have been."""
    if identity := recall(run):
        refuse_other(identity, run, settings)
    elif _has_translations(run):
        first = (line for path in sorted(run.path.glob("translated/*.zst"))[:1] for line in read_lines(path))
        model = next((record.model for record in decode(Translated, first)), "")
        if model not in ("", settings.config.engine.model):
            raise KletterError(
                f"{run.path} holds translations by {model}, which is not engine.model; name another folder"
            )
        if not adopt:
            raise KletterError(
                f"{run.path} holds translations, but every record of their settings is gone. If this config made them, "
                "`kletter verify CONFIG --repair` adopts them. Otherwise name another folder"
            )


def refuse_other(identity: Identity, run: RunFolder, settings: RunSettings) -> None:
    """Raise an error that lists the differences if these settings do not match the identity."""
    before, now = identity.settings, settings_of(settings)
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    if len(changed) > 1 and "the input files" in changed:
        changed.remove("the input files")  # Their fingerprint follows the other settings.
    if changed:
        changes = "".join(f"\n  {key}: was {before.get(key)!r}, is {now.get(key)!r}" for key in changed)
        raise KletterError(
            f"{run.path} holds translations made with other settings:{changes}\n"
            f"Restore them, or set a new {settings.kind}.dir."
        )


def _identity_of(settings: RunSettings) -> Identity:
    return Identity(settings=settings_of(settings), slots=settings.config.engine.slots)


def _has_translations(run: RunFolder) -> bool:
    places = ("translated/*.zst", "work/translate/*.json", "work/translate/*/*/journal")
    return any(path.stat().st_size for pattern in places for path in run.path.glob(pattern))
