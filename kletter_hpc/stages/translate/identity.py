"""A run's identity: the settings that decide its translations. They are fixed by its first translated chunk.

Only the recipe can change after that, and only if the user accepts the change.
"""

from collections.abc import Callable
from typing import Any

from pydantic import Field

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate.recipes import Recipe, describe_recipe, is_of_recipe
from kletter_hpc.stages.translate.records import ShardManifest, Translated, decode
from kletter_hpc.store import files
from kletter_hpc.store.record import Record

# These settings may change during a run. Files are identified by their content, so they may move, and checks may be
# eased when one holds up a run.
_MAY_CHANGE = (
    "translate.max_attempts",
    "translate.preset",  # The values that it sets are in the identity themselves.
    "translate.probes",
    "checks.language_model",
    "quality.model",
    "quality.encoder",
    "select.tokenizer",
    "corpus.tokenizer",
)
# These settings are left out while they are off, so that they do not change the recipe of a run that never had them.
_OFF = {
    "sampling.stop": [],
    "sampling.repetition_penalty": 1,
    "translate.instruction": None,
    "translate.glossary": None,
}


class Identity(Record):
    """The content of identity.json."""

    settings: dict[str, Any]
    slots: int
    """The concurrency that strands are cut for, kept so that changing it changes no prompt."""
    recipes: list[Recipe] = Field(default=[])
    """The run's recipes in the order of their use. The last is that of `settings`."""


def settings_of(settings: RunSettings) -> dict[str, Any]:
    """Return the settings that decide the translations, under the names that a user knows them by."""
    config, engine = settings.config, settings.config.engine
    tables = config.model_dump(mode="json", include={"translate", "sampling"}) | {"input": config.input.fixed_keys()}
    tables["engine"] = {"kind": engine.kind, "prefix": engine.prefix, "model": engine.model}
    tables["engine.args"] = engine.output_args
    fixed = {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}
    fixed = {key: value for key, value in fixed.items() if key not in _OFF or value != _OFF[key]}
    fixed["translate.prompt"] = f"text {fingerprint(settings.prompt)}"
    fixed |= settings.further_identity | {key: f"files {model.digest}" for key, model in settings.models.items()}
    return {key: value for key, value in fixed.items() if key not in _MAY_CHANGE} | {
        "the input files": settings.instalments[0].key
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
    shards = map(CommittedShard.read_if_whole, run.path.glob("work/translate/*.json"))
    if copies := [shard.identity for shard in shards if shard and shard.identity]:
        return max(copies, key=lambda copy: len(copy.recipes))
    return _identity_of(run.settings) if run.exists and _has_translations(run) else None


def recipes(run: RunFolder) -> list[Recipe]:
    """Return the recipes that this folder has translated with. The last is the one that it uses now."""
    identity = read(run)
    return identity.recipes if identity and identity.recipes else _identity_of(run.settings).recipes


def all_recipes(run: RunFolder) -> dict[str, Recipe]:
    """Return the recipes of a run and of those that it redoes, oldest first and by name."""
    folders = [folder for folder in (*reversed(run.ancestors), run) if isinstance(folder, RunFolder)]
    return {recipe.name: recipe for folder in folders for recipe in recipes(folder)}


def recipe_namer(run: RunFolder) -> Callable[[str, str], str]:
    """Return a function from a record's `recipe` and `model` to its recipe. Where it names none, its model tells."""
    first = {recipe.model: name for name, recipe in reversed(all_recipes(run).items())}
    return lambda recipe, model: recipe or first.get(model, model)


def accept(run: RunFolder, settings: RunSettings) -> None:
    """Make the recipe of these settings the run's current one. Call this before the settings are frozen."""
    if (identity := recall(run)) and _differences(identity, settings):
        refuse_other(identity, run, settings, accept_changes=True)
        changed = _identity_of(settings)
        changed.recipes[:0] = identity.recipes or recipes(run)
        files.replace(run.path / "identity.json", changed.encode())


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


def refuse_changes(run: RunFolder, settings: RunSettings, *, adopt: bool = False, accept_changes: bool = False) -> None:
    """Refuse settings that the run's translations were not made with, or may not have been."""
    if identity := recall(run):
        refuse_other(identity, run, settings, accept_changes)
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


def refuse_other(identity: Identity, run: RunFolder, settings: RunSettings, accept_changes: bool = False) -> None:
    """Raise an error that lists the differences if these settings do not match the identity."""
    changed = _differences(identity, settings)
    can_accept = settings.kind == "run" and all(map(is_of_recipe, changed))
    if not changed or (can_accept and accept_changes):
        return
    if len(changed) > 1:
        changed.pop("the input files", None)  # Their fingerprint follows the other settings.
    changes = "".join(f"\n  {key}: was {before!r}, is {now!r}" for key, (before, now) in changed.items())
    remedy = f"Restore them, or set a new {settings.kind}.dir."
    if can_accept:
        remedy += " To keep what is finished and go on with the new ones, run or submit with --accept-changes."
    raise KletterError(f"{run.path} holds translations made with other settings:{changes}\n{remedy}")


def _differences(identity: Identity, settings: RunSettings) -> dict[str, tuple[object, object]]:
    before, now = identity.settings, settings_of(settings)
    return {key: (before.get(key), now.get(key)) for key in before | now if before.get(key) != now.get(key)}


def _identity_of(settings: RunSettings) -> Identity:
    keys = settings_of(settings)
    return Identity(settings=keys, slots=settings.config.engine.slots, recipes=[describe_recipe(settings, keys)])


def _has_translations(run: RunFolder) -> bool:
    places = ("translated/*.zst", "work/translate/*.json", "work/translate/*/*/journal")
    return any(path.stat().st_size for pattern in places for path in run.path.glob(pattern))
