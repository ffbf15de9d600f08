"""The settings of a redo, from its config and its parent."""

from collections import Counter
from pathlib import Path

import numpy as np

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.parallel import spread
from kletter_hpc.config import Config
from kletter_hpc.config.schema import RunConfig
from kletter_hpc.stages.prepare.plan import part_tokens
from kletter_hpc.stages.prepare.shards import read_index, read_shard_manifests
from kletter_hpc.stages.quality.records import ScoreStatistics, score_tasks
from kletter_hpc.stages.resolve import resolve_models
from kletter_hpc.stages.run import Frozen
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.histogram import SCORE_BINS, score_bin
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.store import files
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import RunFolder

_SHARDS_READ = 64


def redo_config(config: Config) -> Config:
    """The new run's own."""
    assert config.redo
    run = RunConfig(dir=str(config.side_folders["redo"]), max_reject_share=config.run.max_reject_share)
    rules = config.redo.model_dump(include={"rejected", "min_score", "share"})
    redo = type(config.redo)(parent=config.redo.parent or config.run.dir, **rules)
    return config.varied(config.redo).model_copy(update={"run": run, "redo": redo})


def find_parent(config: Config) -> RunFolder:
    """Once it is linked, the original may move or go."""
    assert config.redo and config.redo.parent
    run, named = RunFolder(config.run_dir), RunFolder(config.path(config.redo.parent))
    if run.path.resolve().is_relative_to(named.path.resolve()):
        raise KletterError(f"redo.dir must lie outside {named.path}, which a redo never edits")
    if not run.exists and files.names(run.path):
        raise KletterError(f"{run.path} holds other files; redo.dir must name a new folder")
    if not run.parent.exists:
        if not named.exists:
            raise KletterError(f"there is no run in {named.path} to redo; `kletter run` or `kletter submit` makes it")
        if named.settings.kind not in ("run", "redo"):
            raise named.wrong_kind()
        return named
    if named.exists and _versions(named) != _versions(run.parent):
        raise KletterError(f"{run.path} redoes other translations than are now in {named.path}; set a new redo.dir")
    return run.parent


def _versions(run: RunFolder) -> dict[str, str]:
    return {shard: manifest.attempt for shard, manifest in read_shard_manifests(run).items()}


def redo_threshold(config: Config, parent: RunFolder) -> float | None:
    """The score under which a document is redone. Refuses a parent that cannot be."""
    redo, index, shards = config.redo, read_index(parent.corpus), _versions(parent)
    assert redo
    if not index or len(shards) < len(index.shards):
        raise KletterError(f"{parent.path} is not translated yet; finish it, and then redo it")
    for key in ("source", "target", "bucket_edges"):
        if getattr(config.translate, key) != (own := getattr(parent.config.translate, key)):
            raise KletterError(f"translate.{key} must be {own!r}, as in the run that is redone")
    is_scored = parent.config.quality and set(score_tasks(parent).values()) <= parent.committed("score")
    if (redo.share or redo.min_score is not None) and not is_scored:
        remedy = (
            "set a new redo.dir"
            if parent.path == RunFolder(config.run_dir).parent.path
            else "run it with a [quality] table"
        )
        raise KletterError(f"redo.min_score and redo.share need scores, and {parent.path} has none; {remedy}")
    return _score_at_share(parent, redo.share) if redo.share else redo.min_score


def resolve_redo(config: Config, parent: RunFolder, below: float | None) -> Frozen:
    run, redo, shards = RunFolder(config.run_dir), config.redo, _versions(parent)
    assert redo
    pinned = run.pinned_models("redo")
    counted_in = parent.frozen.corpus_tokenizer
    found = resolve_models(config, pinned, counted_in) | {"redo.tokenizer": counted_in}
    key = fingerprint(shards, redo.rejected, below, found["engine.tokenizer"].digest, part_tokens(config))
    frozen = Frozen(
        kind="redo",
        config=config,
        models=found,
        prompt=read_prompt(config),
        input_root=parent.frozen.input_root,
        prepare_tasks={f"{shard}-{key}": [] for shard in shards},
        redo_below=below,
    )
    validate(frozen)
    identity.refuse_changes(run, frozen)
    return frozen


def describe_redo(config: Config, parent: RunFolder, below: float | None) -> str:
    assert config.redo
    picked = ["the rejects"] * config.redo.rejected
    if below is not None:
        tokens = sum(map(Counter, _histograms(parent).values()), Counter[int]())
        poor = sum(count * min(max(below * SCORE_BINS - edge, 0), 1) for edge, count in tokens.items())
        picked.append(f"what scores below {below:.4f} (about {poor:,.0f} of {tokens.total():,} tokens)")
    return f"{config.engine.model} redoes {' and '.join(picked)} of {parent.path}, into {config.run_dir}"


def _histograms(run: RunFolder) -> dict[str, dict[int, int]]:
    """By score task, the tokens in each bin."""
    paths = {task: _score_file(run, task, "statistics.json") for task in score_tasks(run).values()}
    return {task: ScoreStatistics.read(path).tokens for task, path in paths.items()}


def _score_file(run: RunFolder, task: str, name: str) -> Path:
    return Manifest.read(run.manifest("score", task)).file(run, name)


def _score_at_share(run: RunFolder, share: float) -> float | None:
    """The histograms give the bin that it lies in, and the scores of some shards the place within that."""
    import pyarrow.parquet as pq

    shards = _histograms(run)
    tokens = sum(map(Counter, shards.values()), Counter[int]())
    if not tokens:
        return None
    edges = sorted(tokens)
    totals = np.cumsum([tokens[edge] for edge in edges])
    place = int(np.searchsorted(totals, share * totals[-1]))
    edge, within = edges[place], 1 - (totals[place] - share * totals[-1]) / tokens[edges[place]]

    near: list[tuple[float, int]] = []
    for task in spread([task for task, own in shards.items() if edge in own], _SHARDS_READ):
        table = pq.ParquetFile(_score_file(run, task, "scores.parquet")).read(["proxy_score", "token_count"])
        scores, counts = (column.to_numpy() for column in table.columns)
        close = abs(scores * SCORE_BINS - edge - 0.5) < 1
        near += [pair for pair in zip(scores[close], counts[close], strict=True) if score_bin(pair[0]) == edge]
    scores, counts = np.array(sorted(near)).T
    last = min(int(np.searchsorted(counts.cumsum(), within * counts.sum())), len(near) - 1)
    return round(float(scores[last]) + 5e-7, 7)  # scores have six decimals, so this one is in
