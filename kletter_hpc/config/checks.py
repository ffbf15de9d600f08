"""The [checks] table, and the names of faults and warnings."""

from typing import Annotated, Literal

from pydantic import Field

from kletter_hpc.config.table import Table

Fault = Literal[
    "leaked_reasoning", "loop", "refusal", "leaked_prompt", "context_repeated", "commentary", "copied_source",
    "wrong_language", "foreign_script", "garbled", "answer", "unrelated", "omission", "addition", "lost_protected",
    "lost_url", "lost_markup",
]  # fmt: skip
# A fault is a warning too, if it is tolerated or the model holds to it.
WarningName = Literal[
    "untranslated", "unchanged", "numbers", "lines", "length", "added_url", "unwrapped", "two_models", Fault
]


class ChecksConfig(Table):
    language_model: str | None = None
    """The fastText file that identifies languages; by default a built-in identifier is used.

    It may be local, or on the Hub as in `cis-lmu/glotlid/model_v3.bin`.
    """
    tolerate: list[Fault] = Field(default=[])
    """Faults that only give a warning, instead of failing the translation."""
    max_untranslated_share: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """Passages on which every try failed stay in the source language, if they are at most this share of their
    document's characters. A document with more is rejected.
    """
