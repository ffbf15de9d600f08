"""The settings of a redo, from its config and its parent."""

from collections import Counter
from pathlib import Path

import numpy as np

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.parallel import spread
from kletter_hpc.config import Config
from kletter_hpc.config.schema import RunConfig
from kletter_hpc.experiments.redo.folder import RedoFolder, RedoSettings, run_or_redo
from kletter_hpc.stages.prepare.plan import part_tokens
from kletter_hpc.stages.prepare.shards import find_index
from kletter_hpc.stages.quality.stages import SCORE, read_score_statistics
from kletter_hpc.stages.resolve import resolve_models
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.histogram import SCORE_BINS, score_bin
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.stages import read_shards
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.store import files

_SHARDS_READ = 64


def redo_config(config: Config) -> Config:
    """Return the config of the new run: this one with the changes of [redo] applied, in the redo's folder."""
    assert config.redo
    run = RunConfig(dir=str(config.side_folders["redo"]), max_reject_share=config.run.max_reject_share)
    rules = config.redo.model_dump(include={"rejected", "min_score", "share"})
    redo = type(config.redo)(parent=config.redo.parent or config.run.dir, **rules)
    return config.varied(config.redo).model_copy(update={"run": run, "redo": redo})


def named_parent(config: Config) -> RunFolder:
    """Return the run that the config says to redo. Once a redo has linked it, it may have moved or gone."""
    assert config.redo and config.redo.parent
    run, named = RedoFolder(config.run_dir), run_or_redo(config.path(config.redo.parent))
    if run.path.resolve().is_relative_to(named.path.resolve()):
        raise KletterError(f"redo.dir must lie outside {named.path}, which a redo never edits")
    if not run.exists and files.names(run.path) and "parent" not in files.names(run.path):
        raise KletterError(f"{run.path} holds other files; redo.dir must name a new folder")
    if not named.exists and not run.parent.exists:
        raise KletterError(f"there is no run in {named.path} to redo; `kletter run` or `kletter submit` makes it")
    return named


def refuse_other_parent(linked: RunFolder, named: RunFolder) -> None:
    """Raise an error if the run that the config names no longer has the translations that the redo has linked."""
    if not _versions(linked).items() <= _versions(named).items():
        raise KletterError(
            f"{linked.path.parent} redoes other translations than are now in {named.path}; set a new redo.dir"
        )


def _versions(run: RunFolder) -> dict[str, str]:
    return {shard: manifest.version for shard, manifest in read_shards(run).items()}


def redo_threshold(config: Config, parent: RunFolder) -> float | None:
    """Return the score below which a document is redone, if any. Raise an error if the parent cannot be redone."""
    redo, index, shards = config.redo, find_index(parent.corpus), _versions(parent)
    assert redo
    if not index or len(shards) < len(index.shards):
        raise KletterError(f"{parent.path} is not translated yet; finish it, and then redo it")
    for key in ("source", "target", "bucket_edges"):
        if getattr(config.translate, key) != (expected := getattr(parent.config.translate, key)):
            raise KletterError(f"translate.{key} must be {expected!r}, as in the run that is redone")
    is_scored = SCORE.is_complete(parent)
    if (redo.share or redo.min_score is not None) and not is_scored:
        remedy = "set a new redo.dir" if parent.path == config.run_dir / "parent" else "run it with a [quality] table"
        raise KletterError(f"redo.min_score and redo.share need scores, and {parent.path} has none; {remedy}")
    return _score_at_share(parent, redo.share) if redo.share else redo.min_score


def resolve_redo(config: Config, parent: RunFolder, below: float | None) -> RedoSettings:
    """Return the settings of a redo that translates again what scores below `below`."""
    run, redo, shards = RedoFolder(config.run_dir), config.redo, _versions(parent)
    assert redo
    pinned = run.pinned_models("redo")
    counted_in = _found_again(parent.settings.corpus_tokenizer, config.folder)
    found = resolve_models(config, pinned, counted_in) | {"redo.tokenizer": counted_in}
    key = fingerprint(shards, redo.rejected, below, found["engine.tokenizer"].digest, part_tokens(config))
    # The settings in this key are fixed once the redo has translated, and so are its tasks' names.
    begun = run.settings.prepare_tasks if run.exists and identity.recall(run) else None
    settings = RedoSettings(
        config=config,
        models=found,
        prompt=read_prompt(config),
        input_root=parent.settings.input_root,
        prepare_tasks=begun or {f"{shard}-{key}": [] for shard in shards},
        redo_below=below,
    )
    validate(settings)
    identity.refuse_changes(run, settings)
    return settings


def describe_redo(config: Config, parent: RunFolder, below: float | None) -> str:
    """Return one line that says which model redoes what."""
    assert config.redo
    picked = ["the rejects"] if config.redo.rejected else []
    if below is not None:
        tokens = sum(map(Counter, _histograms(parent).values()), Counter[int]())
        poor = sum(count * min(max(below * SCORE_BINS - edge, 0), 1) for edge, count in tokens.items())
        picked.append(f"what scores below {below:.4f} (about {poor:,.0f} of {tokens.total():,} tokens)")
    return f"{config.engine.model} redoes {' and '.join(picked)} of {parent.path}, into {config.run_dir}"


def _histograms(run: RunFolder) -> dict[str, dict[int, int]]:
    """Return the tokens in each bin of the score, for each shard."""
    return {shard: each.tokens for shard, each in zip(SCORE.results(run), read_score_statistics(run), strict=True)}


def _score_at_share(run: RunFolder, share: float) -> float | None:
    """Return the score below which this share of the tokens lies.

    The histograms give the bin of that score, and the scores of some shards give its place within the bin.
    """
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
    for task in spread([task for task, histogram in shards.items() if edge in histogram], _SHARDS_READ):
        table = pq.ParquetFile(SCORE.result(run, task).file(run, "scores.parquet")).read(["proxy_score", "token_count"])
        scores, counts = (column.to_numpy() for column in table.columns)
        close = abs(scores * SCORE_BINS - edge - 0.5) < 1
        near += [pair for pair in zip(scores[close], counts[close], strict=True) if score_bin(pair[0]) == edge]
    scores, counts = np.array(sorted(near)).T
    last = min(int(np.searchsorted(counts.cumsum(), within * counts.sum())), len(near) - 1)
    return round(float(scores[last]) + 5e-7, 7)  # Scores have six decimals, so the margin includes just this score.


def _found_again(tokenizer: hub.Model, folder: Path) -> hub.Model:
    """Return the parent's tokenizer, which may have been moved with its project or purged from the Hub's cache."""
    if not tokenizer.commit and tokenizer.path.is_dir():
        return tokenizer
    found = hub.resolve(tokenizer.name, folder, revision=tokenizer.revision, pinned=tokenizer)
    if found.digest != tokenizer.digest:
        raise KletterError(f"{found.path} is not the tokenizer in which the run that is redone counts its tokens")
    return found
