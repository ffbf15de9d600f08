"""Instalments. An instalment is the rows that a run took in at one time, and it has shards of its own.

A run begins with one. New input files, a larger sample or a larger token budget add another.
"""

from pydantic import BaseModel

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config.schema import InputConfig


class Choice(BaseModel):
    """The keys of [input] that chose an instalment's rows, apart from those that never change in a run."""

    deduplicate: bool = False
    sample: float = 1
    max_tokens: int | None = None
    rank_by: str | None = None

    @classmethod
    def of(cls, config: InputConfig) -> Choice:
        return cls(**config.model_dump(include=set(cls.model_fields)))


class Instalment(BaseModel):
    key: str
    """A fingerprint of its files, its choice and the instalments before it. It names the instalment's tasks."""
    first_group: int = 0
    end_group: int
    """It takes its rows from the file groups between these two numbers. The end is not included."""
    choice: Choice | None = None
    """How its rows are chosen, or None if it takes them all."""


def next_instalment(
    earlier: list[Instalment], groups: list[str], shard_tokens: int, choice: Choice | None, first_group: int = 0
) -> Instalment:
    """Return the instalment that follows `earlier`. `groups` names all of the run's file groups."""
    particulars = [choice.model_dump()] if choice else []
    key = fingerprint(groups, shard_tokens, *particulars, *(each.key for each in earlier))
    return Instalment(key=key, first_group=first_group, end_group=len(groups), choice=choice)
