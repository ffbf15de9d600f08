"""The [select], [topics] and [report] tables."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from kletter_hpc.config.checks import WarningName
from kletter_hpc.config.table import Table

VALIDATION = "validation"
SOURCE_SUFFIX = "-source"


class SplitConfig(Table):
    """One [select.splits.NAME] table. A split is a filtered or sampled part of the translated corpus."""

    min_score: float | None = None
    """Keep documents whose score is at least this. It is that of `quality.scorer`."""
    min_worst_window: float | None = None
    """Keep only documents in which the teacher scored no window below this. It needs `quality.scorer = "teacher"`."""
    keep_share: Annotated[float, Field(gt=0, le=1)] | None = None
    """Keep the best-scoring documents that make up this share of the tokens. Give this or `min_score`, not both."""
    tokens: PositiveInt | None = None
    """The number of tokens to sample from the kept documents, in the source's cluster proportions; by default
    `select.tokens`.
    """

    @model_validator(mode="after")
    def _one_filter(self) -> Self:
        if self.min_score is not None and self.keep_share is not None:
            raise ValueError("give min_score or keep_share, not both")
        return self


class SelectConfig(Table):
    """The [select] table, which says which splits are written for training, and in what form."""

    splits: dict[str, SplitConfig] = Field(default={})
    """The splits to write, by name. The default is an unfiltered split and, if the run is scored, splits with minimum
    scores of 0.50, 0.55 and 0.60 under COMETKiwi, or the better half under another teacher.
    """
    tokens: PositiveInt | None = None
    """The token budget of each split that sets none; by default everything that passes the split's filter."""
    exclude_warnings: list[WarningName] = Field(default=[])
    """Leave documents with any of these warnings, such as `untranslated` or `numbers`, out of every split."""
    keep_unchanged: bool = False
    """Also admit documents of which nothing is translated, such as those that are all code."""
    tokenizer: str | None = None
    """The Hub name or folder of the tokenizer for training, in whose tokens budgets are counted; by default the
    engine's.
    """
    formats: list[Literal["jsonl", "parquet", "megatron"]] = Field(
        default=["jsonl", "parquet", "megatron"], min_length=1
    )
    """The file formats to write each split in."""
    end_token: str | None = None
    """The token that ends each document in Megatron files; by default the tokenizer's end-of-text token."""
    source: bool = False
    """Also write the sources of each split's documents in the same order, as `<split>-source`."""
    validation_documents: Annotated[NonNegativeInt, Field(le=1_000_000)] | None = None
    """The number of distinct texts in the validation set; by default 2% of the documents, and at most 10,000."""
    file_tokens: PositiveInt = 200_000_000
    """The number of tokens in one output file. A task holds one file's text in memory, to shuffle it."""
    seed: int = 0
    """The random seed for the sampling, the validation set and the order of the documents."""

    @model_validator(mode="after")
    def _usable_names(self) -> Self:
        for name in self.splits:
            if (
                not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,60}", name, re.A)
                or name == VALIDATION
                or name.endswith(SOURCE_SUFFIX)
            ):
                raise ValueError(
                    f"a split cannot be named '{name}'; use letters, digits and . _ -, "
                    f"and avoid the name '{VALIDATION}' and the ending '{SOURCE_SUFFIX}'"
                )
        return self


class TopicsConfig(Table):
    """The [topics] table, for the stage in which the model names each cluster."""

    prompt_tokens: Annotated[int, Field(ge=200)] = 12_000
    """The tokens in the prompt for a cluster's 100 best-scoring documents, which are cut to fit. Fewer are used if the
    model's context is shorter.
    """


class ReportConfig(Table):
    """The [report] table, which adjusts the report and the dataset card."""

    title: str | None = None
    """The title of the report and the dataset card; by default the run folder's name."""
    cluster_names: dict[str, str] = Field(default={})
    """Your own names for clusters, as in `{ 6 = "Science" }`. They replace the names that the model gave."""
    ablation: str | None = None
    """The run folder of a `kletter ablate` experiment. The report shows its results once they exist."""
