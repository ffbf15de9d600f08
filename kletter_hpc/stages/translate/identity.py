"""The settings that make a run this run. They are fixed by its first translated chunk."""

from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.stages.run import Frozen
from kletter_hpc.store import files
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.record import Record

# These engine arguments change the model's output. All others are layout, and free.
_PRECISION = (
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "mamba_ssm_cache_dtype",
    "hf_overrides",
    "compute_type",
)
# Files count by their content, so that they may move. Checks may be eased when one holds up a run.
_FREE = (
    "input.paths",
    "translate.max_attempts",
    "translate.probes",
    "checks.language_model",
    "quality.model",
    "quality.encoder",
    "select.tokenizer",
)


class Identity(Record):
    settings: dict[str, Any]
    slots: int
    """The concurrency that strands are cut for, kept so that changing it changes no prompt."""


def settings_of(frozen: Frozen) -> dict[str, Any]:
    config, engine = frozen.config, frozen.config.engine
    args = {k: v for k, v in engine.args.items() if engine.kind == "openai" or k in _PRECISION}
    tables = config.model_dump(mode="json", include={"input", "translate", "sampling"})
    tables["engine"] = {"kind": engine.kind, "prefix": engine.prefix} | {f"args.{k}": v for k, v in args.items()}
    settings = {f"{table}.{key}": value for table, values in tables.items() for key, value in values.items()}
    settings["translate.prompt"] = f"text {fingerprint(frozen.prompt)}"
    settings["engine.model"] = engine.model
    if frozen.kind == "redo" and config.redo:
        settings |= {"redo.rejected": config.redo.rejected, "the score below which it redoes": frozen.redo_below}
    settings |= {key: f"files {model.digest}" for key, model in frozen.models.items()}
    return {key: value for key, value in settings.items() if key not in _FREE} | {"the input files": frozen.index_task}


def read(run: RunFolder) -> Identity | None:
    return Identity.read(run.identity_path) if run.identity_path.exists() else None


def fix(run: RunFolder) -> None:
    """Call before saving a translation: the first caller's settings bind all later ones."""
    if not run.identity_path.exists():
        identity = Identity(settings=settings_of(run.frozen), slots=run.config.engine.slots)
        files.create(run.identity_path, identity.encode())
    refuse_changes(run, run.frozen)


def refuse_changes(run: RunFolder, frozen: Frozen) -> None:
    if (identity := read(run)) is None:
        return
    before, now = identity.settings, settings_of(frozen)
    changed = [key for key in before | now if before.get(key) != now.get(key)]
    if len(changed) > 1 and "the input files" in changed:
        changed.remove("the input files")  # their fingerprint follows the other settings
    if changed:
        changes = "".join(f"\n  {key}: was {before.get(key)!r}, is {now.get(key)!r}" for key in changed)
        key = f"{frozen.kind}.dir"
        raise KletterError(
            f"{run.path} holds translations made with other settings:{changes}\nRestore them, or set a new {key}."
        )
