"""The [select], [topics] and [report] tables."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from kletter_hpc.config.table import Table

VALIDATION = "validation"
SOURCE_SUFFIX = "-source"


class SplitConfig(Table):
    min_score: float | None = None
    """Keep documents whose proxy score is at least this."""
    keep_share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Or keep the best-scoring documents that make up this share of the tokens."""
    tokens: PositiveInt | None = None
    """Sample this many tokens of them, in the source's cluster proportions; by default `select.tokens`."""

    @model_validator(mode="after")
    def _one_filter(self) -> Self:
        if self.min_score is not None and self.keep_share is not None:
            raise ValueError("give min_score or keep_share, not both")
        return self


class SelectConfig(Table):
    splits: dict[str, SplitConfig] = Field(default={})
    """By name; by default unfiltered and, under COMETKiwi, 0.50, 0.55 and 0.60, or else the better half."""
    tokens: PositiveInt | None = None
    """The budget of each split that names none; by default all that passes."""
    tokenizer: str | None = None
    """Hub name or folder of the trainer's tokenizer, which budgets count in; by default the engine's."""
    formats: list[Literal["jsonl", "parquet", "megatron"]] = Field(
        default=["jsonl", "parquet", "megatron"], min_length=1
    )
    """What to write."""
    end_token: str | None = None
    """Ends each document in Megatron files; by default the tokenizer's end-of-text token."""
    source: bool = False
    """Also write the sources of the same documents in the same order, as `<split>-source`."""
    validation_documents: Annotated[NonNegativeInt, Field(le=1_000_000)] | None = None
    """Distinct texts in the validation set; by default 2% of the documents, and at most 10,000."""
    file_tokens: PositiveInt = 200_000_000
    """Tokens in one file. A task holds one file's text in memory, to shuffle it."""
    seed: int = 0
    """Of the sampling, the validation set and the order."""

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        for name in self.splits:
            if (
                not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,60}", name, re.A)
                or name == VALIDATION
                or name.endswith(SOURCE_SUFFIX)
            ):
                raise ValueError(f"a split cannot be named '{name}'; use letters, digits and . _ -")
        return self


class TopicsConfig(Table):
    prompt_tokens: Annotated[int, Field(ge=200)] = 12_000
    """Room for a cluster's 100 best-scoring documents, which are cut to fit; less if the model has less."""


class ReportConfig(Table):
    title: str | None = None
    """Of the report and the dataset card; by default the run folder's name."""
    cluster_names: dict[str, str] = Field(default={})
    """Your own names by cluster, as in `{ 6 = "Science" }`. They replace the model's."""
    ablation: str | None = None
    """A folder of `kletter ablate`, whose results the report shows once they are there."""
