"""The whole config, and its [run] and [input] tables."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PositiveInt, ValidationError, model_validator

from kletter_hpc.config.checks import ChecksConfig
from kletter_hpc.config.engine import AnyEngineConfig
from kletter_hpc.config.presets import preset_of, with_preset
from kletter_hpc.config.quality import JUDGE, QualityConfig
from kletter_hpc.config.release import ReportConfig, SelectConfig, TopicsConfig
from kletter_hpc.config.site import FolderConfig, SiteConfig
from kletter_hpc.config.slurm import SlurmConfig
from kletter_hpc.config.table import Table, describe
from kletter_hpc.config.translate import SamplingConfig, TranslateConfig
from kletter_hpc.config.variants import RedoConfig, TuneConfig, Variant
from kletter_hpc.config.where import Where

Paths = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)]


class RunConfig(FolderConfig):
    max_reject_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    """A run stops if it rejects more than this share of its rows, or of their source tokens."""


class InputConfig(Table):
    paths: Paths
    """Files, folders or globs of JSONL (plain or compressed) and Parquet."""
    text_field: str | Annotated[list[str], Field(min_length=1)] = "text"
    """Field with the text or its token ids, or a list of such fields to try. Dots reach into nested objects."""
    id_field: str = "id"
    """Field with the document's id. A row without it gets the id `<file>/<row>`."""
    cluster_field: str = "cluster_id"
    """Field with the document's cluster. A row without it gets the cluster N if it is in a folder named `<field>=N`."""
    detokenizer: str = "openai-community/gpt2"
    """Hub name or folder of the tokenizer that turns token ids into text."""
    max_row_mb: PositiveInt = 64
    """The size limit of one row, in MiB. A larger row is rejected as `too_large`."""
    where: Where = Field(default={})
    """Conditions that a row must all meet, as in `{ int_score = { min = 3 }, "meta.lang" = ["en"] }`. Each is a range
    with `min`, `max` or both, or a list of the values that are allowed. A row that lacks such a field is skipped.
    """
    deduplicate: bool = False
    """Of the rows with exactly the same text, translate only the first."""
    sample: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Translate this share of the documents, drawn at random from all over the corpus."""
    max_tokens: PositiveInt | None = None
    """Translate at most so many source tokens, drawn at random or by `rank_by`."""
    rank_by: str | None = None
    """A numeric field. The documents with the highest values enter `max_tokens` first."""
    seed: int = 0
    """The random seed for `sample` and `max_tokens`."""

    def fixed_keys(self) -> dict[str, Any]:
        """Return the keys that cannot change once a run has begun. `where` and `seed` count only if set."""
        reading = self.model_dump(include={"text_field", "id_field", "cluster_field", "detokenizer", "max_row_mb"})
        return reading | self.model_dump(include={"where", "seed"}, exclude_defaults=True)

    @model_validator(mode="after")
    def _ranks_for_a_budget(self) -> Self:
        if self.rank_by and not self.max_tokens:
            raise ValueError("rank_by decides which documents enter max_tokens, so give that too")
        return self


class Config(SiteConfig):
    """The whole config of a run, with one field for each table of its file."""

    run: RunConfig
    input: InputConfig
    translate: TranslateConfig
    engine: AnyEngineConfig
    sampling: SamplingConfig = SamplingConfig()
    checks: ChecksConfig = ChecksConfig()
    quality: QualityConfig | None = None
    select: SelectConfig | None = None
    topics: TopicsConfig | None = None
    report: ReportConfig = ReportConfig()
    tune: TuneConfig | None = None
    redo: RedoConfig | None = None
    slurm: SlurmConfig = SlurmConfig()

    @property
    def gpus(self) -> int:
        return self.engine.gpus

    @property
    def teacher_scores_all(self) -> bool:
        return bool(self.quality and self.quality.teacher_scores_all)

    @property
    def side_folders(self) -> dict[str, Path]:
        """Return the folders in which `tune`, `redo` and `redo --trial` work."""
        tune, redo = (
            self.path(table.dir) if table and table.dir else Path(f"{self.run_dir}-{name}")
            for name, table in (("tune", self.tune), ("redo", self.redo))
        )
        return {"tune": tune, "redo": redo, "cascade": Path(f"{redo}-trial")}

    @property
    def trial_gpus(self) -> int:
        """Return the GPUs of one trial task, which is what the largest candidate needs.

        All candidates run as one job array, so each gets that many GPUs and starts as many engines as fit.
        """
        candidates = self.tune.candidates.values() if self.tune else ()
        return max([self.engine.gpus, *(self.varied(each).engine.gpus for each in candidates)])

    def tables(self) -> dict[str, Any]:
        """Return the tables as a config file would hold them, without [tune] and [redo]."""
        tables = self.model_dump(mode="json", exclude={"tune", "redo"}, exclude_defaults=True)
        # A key at its usual default must stay if the preset would set it otherwise.
        for name, keys in preset.defaults.items() if (preset := preset_of(tables)) else ():
            tables[name] = tables.get(name, {}) | getattr(self, name).model_dump(mode="json", include=set(keys))
        return tables | {"folder": str(self.folder)}

    def varied(self, variant: Variant) -> Config:
        """Return a copy of this config with a variant's changes applied, without [tune] and [redo]."""
        return Config.model_validate(variant.applied_to(self.tables()))

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, tables: Any) -> Any:
        return with_preset(tables) if isinstance(tables, dict) else tables

    @model_validator(mode="after")
    def _tables_fit(self) -> Self:
        splits = self.select.splits.values() if self.select else ()
        if not self.quality and (self.topics or any(s.min_score is not None or s.keep_share for s in splits)):
            raise ValueError("[topics] and splits with min_score or keep_share need scores; add a [quality] table")
        if not self.teacher_scores_all and any(split.min_worst_window is not None for split in splits):
            raise ValueError("min_worst_window needs each document's teacher scores; set quality.scorer = 'teacher'")
        if self.quality and self.quality.teacher == JUDGE and not self.quality.engine:
            if not self.engine.chats:
                raise ValueError("the judge needs a chat engine; give one in [quality.engine]")
            self.quality = self.quality.model_copy(update={"engine": self.engine})
        if self.topics and not self.engine.chats:
            raise ValueError("[topics] needs a chat engine; give names in report.cluster_names instead")
        variants = {f"tune.candidates.{name}": v for name, v in (self.tune.candidates if self.tune else {}).items()}
        for key, variant in (variants | ({"redo": self.redo} if self.redo else {})).items():
            try:
                self.varied(variant)
            except ValidationError as error:
                raise ValueError(f"{key}: {describe(error)}") from None
        return self
