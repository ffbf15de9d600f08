"""The [tune] and [redo] tables. Both describe other settings by how they differ from the config's own."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from kletter_hpc.config.table import Table

BASE = "base"
"""The candidate that changes nothing."""


class Variant(Table):
    engine: dict[str, Any] = Field(default={})
    """Keys of `[engine]` to change. With `kind` among them, nothing of that table is inherited."""
    translate: dict[str, Any] = Field(default={})
    """Keys of `[translate]` to change."""
    sampling: dict[str, Any] = Field(default={})
    """Keys of `[sampling]` to change."""
    checks: dict[str, Any] = Field(default={})
    """Keys of `[checks]` to change."""

    def applied_to(self, tables: dict[str, Any]) -> dict[str, Any]:
        inherited = {} if "kind" in self.engine else dict(tables["engine"])
        if "model" in self.engine:
            inherited.pop("revision", None)
        changes = self.model_dump(include={*Variant.model_fields, "slurm"}, exclude_defaults=True)
        return _merged(tables | {"engine": inherited}, changes)

    @model_validator(mode="after")
    def _same_corpus(self) -> Self:
        for key in self.translate.keys() & {"source", "target", "bucket_edges"}:
            raise ValueError(f"translate.{key} cannot differ from the config's own")
        return self


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {k: _merged(base[k], v) for k, v in changes.items() if isinstance(v, dict) and isinstance(base.get(k), dict)}
    return base | changes | both


class TuneConfig(Table):
    dir: str | None = None
    """The folder of the trials; by default `<run.dir>-tune`."""
    minutes: PositiveFloat = 8
    """How long each candidate runs at full load. The second half is measured."""
    startup_minutes: PositiveFloat = 45
    """A candidate whose engine is not up by then has failed."""
    tokens: PositiveInt = 30_000_000
    """Source tokens in the sample. It should last the fastest candidate for all its minutes."""
    documents: Annotated[int, Field(ge=1, le=20_000)] = 1000
    """How many of the sample's documents every candidate finishes, for the teacher to compare."""
    candidates: dict[str, Variant] = Field(default={})
    """By name, as in `[tune.candidates.mtp]`. The config as it stands is always one, named `base`."""

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        for name in self.candidates:
            if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,40}", name, re.A) or name == BASE:
                raise ValueError(f"a candidate cannot be named '{name}'; use letters, digits, _ and -")
        return self


class RedoConfig(Variant):
    dir: str | None = None
    """The new run folder; by default `<run.dir>-redo`."""
    parent: str | None = None
    """The finished run whose documents are redone; by default `run.dir`."""
    rejected: bool = True
    """Redo the documents that the engine failed on."""
    min_score: float | None = None
    """Redo those whose proxy score is below this."""
    share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Or the worst-scoring ones that make up this share of the tokens."""
    slurm: dict[str, Any] = Field(default={})
    """Keys of `[slurm]` to change."""

    @model_validator(mode="after")
    def _picks_something(self) -> Self:
        if self.min_score is not None and self.share is not None:
            raise ValueError("give min_score or share, not both")
        if not self.rejected and self.min_score is None and self.share is None:
            raise ValueError("it would redo nothing; give min_score or share, or leave rejected on")
        return self
