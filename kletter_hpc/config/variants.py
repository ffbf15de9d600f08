"""The [tune] and [redo] tables. Both describe a variant of the config by listing the keys that differ."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from kletter_hpc.config.checks import WarningName
from kletter_hpc.config.presets import preset_of, without_preset
from kletter_hpc.config.table import Table
from kletter_hpc.config.where import Where

BASE = "base"
"""The name of the tuning candidate that changes nothing."""


class Variant(Table):
    """A set of changes to the tables of the config that affect translation."""

    engine: dict[str, Any] = Field(default={})
    """Keys of `[engine]` to change. If `kind` is among them, nothing of that table is inherited."""
    translate: dict[str, Any] = Field(default={})
    """Keys of `[translate]` to change."""
    sampling: dict[str, Any] = Field(default={})
    """Keys of `[sampling]` to change."""
    checks: dict[str, Any] = Field(default={})
    """Keys of `[checks]` to change."""

    def applied_to(self, tables: dict[str, Any]) -> dict[str, Any]:
        """Return the config's tables with these changes. The old model's revision and preset do not pass to another."""
        preset = preset_of(tables)
        if "preset" in self.translate or (
            preset and "model" in self.engine and not preset.is_for(self.engine["model"])
        ):
            tables = without_preset(tables)
        inherited = {} if "kind" in self.engine else dict(tables["engine"])
        if "model" in self.engine:
            inherited.pop("revision", None)
        changes = self.model_dump(include={*Variant.model_fields, "slurm"}, exclude_defaults=True)
        return _merged(tables | {"engine": inherited}, changes)

    @model_validator(mode="after")
    def _same_corpus(self) -> Self:
        for key in self.translate.keys() & {"source", "target", "bucket_edges"}:
            raise ValueError(f"translate.{key} must be the same as in [translate]; remove it here")
        return self


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {k: _merged(base[k], v) for k, v in changes.items() if isinstance(v, dict) and isinstance(base.get(k), dict)}
    return base | changes | both


class TuneConfig(Table):
    """The [tune] table, which lists the settings that `kletter tune` compares and says how it measures them."""

    dir: str | None = None
    """The folder for the trials of the candidates; by default `<run.dir>-tune`."""
    minutes: PositiveFloat = 8
    """The minutes that each candidate runs at full load. The second half is measured."""
    startup_minutes: PositiveFloat = 45
    """The minutes that a candidate's engine may take to start before the candidate counts as failed."""
    tokens: PositiveInt = 30_000_000
    """The number of source tokens in the sample. It should keep the fastest candidate busy for all of `minutes`."""
    documents: Annotated[int, Field(ge=1, le=20_000)] = 1000
    """The number of the sample's documents that every candidate finishes, so that the teacher (the quality model) can
    compare them.
    """
    margin: Annotated[float, Field(ge=0, lt=1)] = 0.005
    """The largest loss in the teacher's mean score that still counts as no worse. A candidate that changes more than
    the layout wins only if its 95% interval excludes a larger loss.
    """
    candidates: dict[str, Variant] = Field(default={})
    """The settings to compare, by name, as in `[tune.candidates.mtp]`. The unchanged config is always a candidate,
    named `base`.
    """

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        for name in self.candidates:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,40}", name, re.A) or name == BASE:
                raise ValueError(
                    f"a candidate cannot be named '{name}'; use letters, digits, _ and -, and not '{BASE}'"
                )
        return self


class RedoConfig(Variant):
    """The [redo] table, which picks documents of a run to translate again, and says with what settings.

    A translation is picked if it meets all of `min_score` or `share`, `recipes`, `warnings` and `where` that are given.
    """

    dir: str | None = None
    """The new run folder; by default `<run.dir>-redo`."""
    parent: str | None = None
    """The run whose finished shards are redone; by default `run.dir`."""
    rejected: bool = True
    """Redo the documents that the engine failed on."""
    min_score: float | None = None
    """Redo the documents whose proxy score is below this."""
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Redo the worst-scoring documents that make up this share of the tokens. Give this or `min_score`, not both."""
    recipes: list[str] = Field(default=[])
    """Redo the translations that one of these recipes has made. `kletter status` lists their names."""
    warnings: list[WarningName] = Field(default=[])
    """Redo the translations that have one of these warnings."""
    where: Where = Field(default={})
    """Redo the translations whose source row meets these conditions, which are written as in `input.where`."""
    new_wins: bool = False
    """Always keep the new translation. By default the one with the higher score is kept or, in a run without scores,
    the one with fewer warnings.
    """
    slurm: dict[str, Any] = Field(default={})
    """Keys of `[slurm]` to change."""

    @property
    def picks_translations(self) -> bool:
        """Return whether it picks more than the rejects."""
        return self.min_score is not None or bool(self.share or self.recipes or self.warnings or self.where)

    def further_rules(self) -> dict[str, Any]:
        """Return those of `recipes`, `warnings`, `where` and `new_wins` that are set."""
        return self.model_dump(include={"recipes", "warnings", "where", "new_wins"}, exclude_defaults=True)

    @model_validator(mode="after")
    def _picks_something(self) -> Self:
        if self.min_score is not None and self.share is not None:
            raise ValueError("give min_score or share, not both")
        if not self.rejected and not self.picks_translations:
            raise ValueError(
                "these settings would redo nothing; say which translations to pick, or set rejected = true"
            )
        return self
