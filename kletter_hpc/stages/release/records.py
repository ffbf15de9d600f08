"""The records of a run's splits: their plan, and their documents."""

from msgspec import UNSET, Raw, Struct, UnsetType
from pydantic import BaseModel, Field, computed_field

from kletter_hpc.config import Config
from kletter_hpc.config.quality import PAPER_THRESHOLDS, has_paper_scale
from kletter_hpc.config.release import SplitConfig
from kletter_hpc.stages.translate.records import Origin
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.record import Record

_TOLERANCE = 0.01


class ClusterShare(BaseModel):
    """The part of a split that comes from one cluster."""

    documents: int
    tokens: int
    short_by: int = 0
    """The tokens by which the cluster misses its share of the budget, because too few documents pass the filter."""
    below: int | None = None
    """The limit below which a document's key puts it in the split. None admits every document that passes."""


class Split(BaseModel):
    """The rule that selects a split's documents, with the number of files that they fill."""

    min_score: float | None = None
    min_worst_window: float | None = None
    budget: int | None = None
    clusters: dict[str, ClusterShare]
    also: list[int] = []
    """The keys of further documents, which fill what is left of the budget."""
    files: int

    @property
    def tokens(self) -> int:
        return sum(share.tokens for share in self.clusters.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def documents(self) -> int:
        return sum(share.documents for share in self.clusters.values())

    @property
    def misses_its_budget(self) -> bool:
        return self.tokens < (1 - _TOLERANCE) * self.budget if self.budget else not self.documents

    @property
    def shortfall(self) -> str | None:
        """Describe what the split lacks, or return None. A short cluster is named even if the budget is met."""
        short = sorted(
            ((share.short_by, name) for name, share in self.clusters.items() if share.short_by), reverse=True
        )
        if not short and not self.misses_its_budget:
            return None
        if not self.budget:
            return "no document passes"
        causes = ", ".join(f"cluster {name} falls short by {tokens:,}" for tokens, name in short[:20])
        return f"{self.tokens:,} of {self.budget:,} tokens: {causes or 'the remaining documents are too long to fit'}"


class Plan(Manifest):
    """The result of one plan task. Every task finds the same validation set, and plans one split."""

    source_tokens: dict[str, int]
    """The tokens of each cluster, in the order in which tallies number the clusters."""
    validation_keys: list[int]
    """The keys of the validation documents. Each text is there once, so that no boilerplate outweighs the rest."""
    validation_sources: list[int]
    """The hashes of the held-out sources. No training split holds a translation of one of them."""
    splits: dict[str, Split]
    further_columns: list[str] = Field(default=[])


class SplitOutline(BaseModel):
    files: int
    documents: int


class PlanOutline(Manifest):
    """The part of a plan from which the select tasks follow."""

    splits: dict[str, SplitOutline]
    has_warnings: bool = True
    """Whether documents carry `warnings` and `untranslated`. The validation set decides, as every split must match."""
    further_columns: list[str] = Field(default=[])
    """The optional fields that its documents carry besides."""

    @property
    def optional_columns(self) -> list[str]:
        return [*(["warnings", "untranslated"] if self.has_warnings else []), *self.further_columns]


class HeldOut(Record):
    """A file in held-out/, with the hashes of documents that have been in a validation set."""

    sources: set[int]
    texts: set[int]


class SplitFile(Manifest):
    """The manifest of a select task, which writes one file of a split in every format."""

    documents: int | None = None


class SplitRecord(Struct):
    """A document of a split."""

    id: Raw
    text: str
    metadata: Raw
    cluster_id: Raw
    origin: Origin
    token_count: int
    proxy_score: float | None
    warnings: list[str] | UnsetType = UNSET
    untranslated: list[tuple[int, int]] | UnsetType = UNSET
    recipe: str | UnsetType = UNSET
    copies: int | UnsetType | None = UNSET
    teacher_score: float | UnsetType = UNSET
    teacher_worst: float | UnsetType = UNSET
    source: str | UnsetType = UNSET
    """The source text. Only the shuffle stage's copy has it, and only if select.source is set."""


class Topics(Manifest):
    names: dict[str, str]
    """The model-labelled name of each cluster."""


def split_configs(config: Config) -> dict[str, SplitConfig]:
    """Return the splits that the config names, or else the default splits for its teacher."""
    assert config.select
    if config.select.splits:
        return config.select.splits
    splits = {"unfiltered": SplitConfig()}
    if config.quality and has_paper_scale(config.quality.model_name):
        return splits | {f"min-{score:.2f}": SplitConfig(min_score=score) for score in PAPER_THRESHOLDS}
    return splits | ({"better-half": SplitConfig(keep_share=0.5)} if config.quality else {})
