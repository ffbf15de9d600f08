"""Counting a run's documents and tokens for `status`, from its manifests and heartbeats."""

from collections import Counter

from pydantic import BaseModel, Field

from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.identity import all_recipes, recipe_namer
from kletter_hpc.stages.translate.limits import Outlier, find_outliers
from kletter_hpc.stages.translate.records import RecipeCounts
from kletter_hpc.stages.translate.stages import TRANSLATE, read_shards
from kletter_hpc.store.attempts import Heartbeat


class Documents(BaseModel):
    total: int = 0
    """The input rows, which are known once the index is made."""
    translated: int = 0
    rejected: int = 0
    skipped: int = 0
    """The rows that the keys of [input] leave out."""
    committed: int = 0
    """The translated and rejected documents that are in finished shards, and so in translated/ and rejected/."""


class Tokens(BaseModel):
    source: int = 0
    source_done: int = 0
    rejected: int = 0
    """The source tokens of the rejected documents."""
    output: int = 0
    """The tokens of the translations in finished shards."""
    wasted: int = 0
    """The tokens that failed tries generated, in finished shards."""


class Counts(BaseModel):
    documents: Documents = Documents()
    redone: Documents | None = None
    """The documents that a redo translates again. In a redo, tokens, retries and warnings count only these."""
    models: dict[str, int] = Field(default={})
    """The documents of a redo's finished shards, by the model that made them."""
    tokens: Tokens = Tokens()
    rejects: dict[str, int] = Field(default={})
    skips: dict[str, int] = Field(default={})
    """The skipped rows by reason."""
    recipes: dict[str, int] = Field(default={})
    """The translated documents of the finished shards, by the recipe that made them."""
    retries: dict[str, int] = Field(default={})
    warnings: dict[str, int] = Field(default={})
    outliers: list[Outlier] = Field(default=[])


def count_recipes(run: RunFolder) -> dict[str, RecipeCounts]:
    """Return the counts of the finished shards for each recipe that has made something, oldest first."""
    name_of, totals = recipe_namer(run), {name: RecipeCounts() for name in all_recipes(run)}
    for manifest in read_shards(run).values():
        counted = list(manifest.recipes.items())
        if not counted:  # Its records name only their model.
            counted = [(name_of("", model), RecipeCounts(translated=n)) for model, n in manifest.models.items()]
            counted.append(
                (name_of("", manifest.default_model), RecipeCounts(rejected=sum(manifest.rejected.values())))
            )
        for name, counts in counted:
            totals.setdefault(name, RecipeCounts()).add(counts)
    return {name: counts for name, counts in totals.items() if counts.translated or counts.rejected}


def count_translation(run: RunFolder, beats: list[Heartbeat]) -> Counts:
    if (index := find_index(run)) is None:
        return Counts()
    documents = Documents(total=sum(index.skipped.values()), skipped=sum(index.skipped.values()))
    tokens, manifests = Tokens(), TRANSLATE.results(run)
    rejects, retries, warnings = Counter[str](), Counter[str](), Counter[str]()
    latest = {beat.task: beat for beat in beats if beat.units and beat.outcome not in ("done", "superseded")}
    for task, shard in index.shards.items():
        documents.total += shard.rows
        tokens.source += shard.tokens
        if manifest := manifests.get(task):
            documents.translated += manifest.translated
            documents.committed += shard.rows
            tokens.source_done += shard.tokens
            tokens.rejected += manifest.rejected_source_tokens
            tokens.output += manifest.tokens
            tokens.wasted += manifest.wasted_tokens
            rejects.update(manifest.rejected)
            retries.update(manifest.retries)
            warnings.update(manifest.warnings)
        elif beat := latest.get(task):
            documents.translated += beat.translated
            tokens.source_done += beat.units_done
            tokens.rejected += beat.rejected_units
            rejects.update(beat.rejected)
    documents.rejected = rejects.total()
    return Counts(
        documents=documents,
        tokens=tokens,
        rejects=dict(rejects.most_common()),
        skips=index.skipped,
        recipes={name: counts.translated for name, counts in count_recipes(run).items()},
        retries=dict(retries.most_common()),
        warnings=dict(warnings.most_common()),
        outliers=find_outliers(manifests, beats),
    )
