"""The plan of a run's splits, and what the tasks that make them are called."""

from pydantic import BaseModel

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config import Config
from kletter_hpc.config.quality import PAPER_THRESHOLDS, has_paper_scale
from kletter_hpc.config.release import SplitConfig
from kletter_hpc.stages.prepare.shards import read_shard_manifests
from kletter_hpc.stages.quality.records import proxy_task
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import RunFolder

_TOLERANCE = 0.01


class ClusterShare(BaseModel):
    documents: int
    tokens: int
    short_by: int = 0
    """Tokens of its share of the budget that did not pass the filter."""
    below: int | None = None
    """Its documents whose key is below this are in; None is all that pass."""


class Split(BaseModel):
    min_score: float | None = None
    budget: int | None = None
    clusters: dict[str, ClusterShare]
    also: list[int] = []
    """Keys of further documents, which fill what is left of the budget."""
    files: int

    @property
    def tokens(self) -> int:
        return sum(share.tokens for share in self.clusters.values())

    @property
    def documents(self) -> int:
        return sum(share.documents for share in self.clusters.values())

    @property
    def misses_its_budget(self) -> bool:
        return self.tokens < (1 - _TOLERANCE) * self.budget if self.budget else not self.documents

    @property
    def shortfall(self) -> str | None:
        """Also of a cluster so small that the budget is met without it."""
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
    source_tokens: dict[str, int]
    """By cluster, in the order in which tallies number them."""
    validation_below: int
    """Documents whose text has a lower hash are in no split."""
    validation_keys: list[int]
    """One of them for each text, so that no boilerplate page outweighs the rest."""
    validation_sources: list[int]
    """Hashes of its sources, whose other translations are in no split either."""
    splits: dict[str, Split]
    """The validation set is among them."""


def split_configs(config: Config) -> dict[str, SplitConfig]:
    assert config.select
    if config.select.splits:
        return config.select.splits
    splits = {"unfiltered": SplitConfig()}
    if config.quality and has_paper_scale(config.quality.model_name):
        return splits | {f"min-{score:.2f}": SplitConfig(min_score=score) for score in PAPER_THRESHOLDS}
    return splits | ({"better-half": SplitConfig(keep_share=0.5)} if config.quality else {})


def tally_tasks(run: RunFolder) -> dict[str, str]:
    """By shard."""
    assert run.config.select
    settings = (
        run.config.quality and proxy_task(run),
        run.frozen.models["select.tokenizer"].digest,
        run.config.select.seed,
    )
    return {
        shard: f"{shard}-{fingerprint(settings, each.attempt)}" for shard, each in read_shard_manifests(run).items()
    }


def plan_task(run: RunFolder) -> str:
    assert run.config.select
    splits = {name: split.model_dump() for name, split in split_configs(run.config).items()}
    settings = run.config.select.model_dump(include={"tokens", "validation_documents", "file_tokens"})
    return fingerprint(tally_tasks(run), list(splits.items()), settings)


def read_plan(run: RunFolder) -> Plan | None:
    path = run.manifest("plan", plan_task(run)) if run.config.select else None
    return Plan.read(path) if path and path.exists() else None


def shuffle_tasks(run: RunFolder) -> dict[str, str]:
    """By shard."""
    assert run.config.select
    key = fingerprint(plan_task(run), run.config.select.source)
    return {shard: f"{shard}-{key}" for shard in read_shard_manifests(run)}


def output_files(plan: Plan) -> list[tuple[str, int]]:
    """Each as its split and its number there."""
    return [(name, number) for name, split in plan.splits.items() for number in range(split.files)]


def select_tasks(run: RunFolder) -> dict[str, int]:
    """Each with its place in `output_files`."""
    select, plan = run.config.select, read_plan(run)
    assert select
    key = fingerprint(plan_task(run), select.source, select.formats, select.end_token)
    return {
        f"{name}-{number:05d}-{key}": place for place, (name, number) in enumerate(output_files(plan) if plan else [])
    }


def splits_written(run: RunFolder) -> bool:
    return read_plan(run) is not None and select_tasks(run).keys() <= run.committed("select")
