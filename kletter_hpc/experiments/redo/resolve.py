"""The settings of a redo, from its config and its parent."""

from collections import Counter
from itertools import islice

import numpy as np

from kletter_hpc.common import hub
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.parallel import spread
from kletter_hpc.config import Config
from kletter_hpc.config.variants import RedoConfig
from kletter_hpc.experiments.redo.folder import RedoFolder, RedoSettings, run_or_redo
from kletter_hpc.experiments.redo.pick import meets
from kletter_hpc.inputs.criteria import Criteria, refuse_unfit_fields
from kletter_hpc.stages.instalments import next_instalment
from kletter_hpc.stages.prepare.plan import part_tokens
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.quality.stages import SCORE, deciding_column, read_score_statistics, teacher_identity
from kletter_hpc.stages.resolve import resolve_models
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.histogram import SCORE_BINS, score_bin
from kletter_hpc.stages.translate.progress import count_recipes
from kletter_hpc.stages.translate.prompt import read_prompt
from kletter_hpc.stages.translate.stages import read_shards
from kletter_hpc.stages.translate.validate import validate
from kletter_hpc.store import files

_SHARDS_READ = 64
_SHARDS_TRIED, _RECORDS_TRIED = 500, 100_000


def redo_config(config: Config) -> Config:
    """Return the config of the new run: this one with the changes of [redo] applied, in the redo's folder."""
    assert config.redo
    run = config.run.model_copy(update={"dir": str(config.side_folders["redo"])})
    rules = config.redo.model_dump(include={"rejected", "min_score", "share"}) | config.redo.further_rules()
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


def further_shards(linked: RunFolder, named: RunFolder) -> int:
    """Return how many shards the parent has finished since the redo linked it."""
    return len(_versions(named)) - len(_versions(linked))


def why_not_to_join(run: RedoFolder, parent: RunFolder) -> str | None:
    """Return why a redo cannot take in the further shards of its parent, or None if it can."""
    if not run.settings.by_teacher:
        return None if run.settings.redo_below is None else "its threshold is on the scale of an earlier proxy"
    is_same = parent.config.teacher_scores_all and teacher_identity(parent.settings) == teacher_identity(run.settings)
    return None if is_same and SCORE.is_complete(parent) else "its teacher has not scored them yet"


def _versions(run: RunFolder) -> dict[str, str]:
    return {shard: manifest.version for shard, manifest in read_shards(run).items()}


def redo_threshold(config: Config, parent: RunFolder) -> float | None:
    """Return the score below which a document is redone, if any. Raise an error if the parent cannot be redone."""
    redo = config.redo
    assert redo
    if not read_shards(parent):
        raise KletterError(f"{parent.path} has no finished shard yet, so there is nothing to redo")
    for name in set(redo.recipes) - (known := count_recipes(parent)).keys():
        raise KletterError(f"redo.recipes: there is no recipe '{name}'; the recipes are {', '.join(known)}")
    if redo.where:
        _try_conditions(redo, parent)
    for key in ("source", "target", "bucket_edges"):
        if getattr(config.translate, key) != (expected := getattr(parent.config.translate, key)):
            raise KletterError(f"translate.{key} must be {expected!r}, as in the run that is redone")
    is_scored = SCORE.is_complete(parent)
    if (redo.share or redo.min_score is not None) and not is_scored:
        remedy = "set a new redo.dir" if parent.path == config.run_dir / "parent" else "run it with a [quality] table"
        raise KletterError(f"redo.min_score and redo.share need scores, and {parent.path} has none; {remedy}")
    run = RedoFolder(config.run_dir)
    if run.exists and run.stored_kind == "redo" and identity.recall(run):
        # The parent may have scored further shards since, which must not move the threshold.
        if redo.share and run.config.redo and run.config.redo.share == redo.share:
            return run.settings.redo_below
    elif (
        (redo.share or redo.min_score is not None)
        and config.teacher_scores_all
        and not parent.config.teacher_scores_all
    ):
        raise KletterError(f"the teacher has not scored all of {parent.path} yet; run or submit this config first")
    return _score_at_share(parent, redo.share) if redo.share else redo.min_score


def _try_conditions(redo: RedoConfig, parent: RunFolder) -> None:
    """Raise an error if the first records of shards from all over the corpus show that `where` does not fit them."""
    criteria, manifests = Criteria("redo", redo.where), spread(list(read_shards(parent).values()), _SHARDS_TRIED)
    for manifest in manifests:
        for record in islice(manifest.read_translated(parent), _RECORDS_TRIED // len(manifests)):
            meets(criteria, parent.corpus, record)
    refuse_unfit_fields([criteria.uses], "record in a sample of the run")


def resolve_redo(config: Config, parent: RunFolder, below: float | None) -> RedoSettings:
    """Return the settings of a redo that translates again what scores below `below`."""
    run, redo, shards = RedoFolder(config.run_dir), config.redo, _versions(parent)
    assert redo
    pinned = run.pinned_models("redo")
    counted_in = hub.find_again(parent.settings.corpus_tokenizer, config.folder)
    found = resolve_models(config, pinned, counted_in) | {"redo.tokenizer": counted_in}
    rules = redo.rejected, below, *redo.further_rules().items()
    key = fingerprint(shards, *rules, found["engine.tokenizer"].digest, part_tokens(config))
    # The settings in this key are fixed once the redo has translated, and so are its tasks' names.
    begun = run.exists and identity.recall(run)
    groups, instalments = (dict(run.settings.prepare_tasks), [*run.settings.instalments]) if begun else ({}, [])
    covered = {task.partition("-")[0] for task in groups}
    groups |= {f"{shard}-{key}": [] for shard in shards if shard not in covered}
    if len(groups) > len(covered):
        instalments.append(
            next_instalment(instalments, list(groups), config.translate.shard_tokens, None, len(covered))
        )
    settings = RedoSettings(
        config=config,
        models=found,
        prompt=read_prompt(config),
        input_root=parent.settings.input_root,
        prepare_tasks=groups,
        instalments=instalments,
        redo_below=below,
    )
    is_scored = config.teacher_scores_all and parent.config.teacher_scores_all and SCORE.is_complete(parent)
    settings.by_teacher = is_scored and teacher_identity(settings) == teacher_identity(parent.settings)
    validate(settings)
    identity.refuse_changes(run, settings)
    return settings


def describe_redo(config: Config, parent: RunFolder, below: float | None) -> str:
    """Return one line that says which model redoes what."""
    assert config.redo
    picked = ["the rejects"] if config.redo.rejected else []
    redo, criteria = config.redo, []
    if below is not None:
        tokens = sum(map(Counter, _histograms(parent).values()), Counter[int]())
        poor = sum(count * min(max(below * SCORE_BINS - edge, 0), 1) for edge, count in tokens.items())
        criteria.append(f"scores below {below:.4f} (about {poor:,.0f} of {tokens.total():,} tokens)")
    criteria += [f"was made by {' or '.join(redo.recipes)}"] if redo.recipes else []
    criteria += [f"has the warning {' or '.join(redo.warnings)}"] if redo.warnings else []
    criteria += [f"meets the conditions on {', '.join(redo.where)}"] if redo.where else []
    picked += [f"what {' and '.join(criteria)}"] if criteria else []
    finished, planned = len(read_shards(parent)), len(read_index(parent.corpus).shards)
    part = f"the {finished:,} finished shards (of {planned:,}) in " if finished < planned else ""
    return f"{config.engine.model} redoes {' and '.join(picked)} of {part}{parent.path}, into {config.run_dir}"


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
        table = pq.ParquetFile(SCORE.result(run, task).file(run, "scores.parquet")).read(
            [deciding_column(run), "token_count"]
        )
        scores, counts = (column.to_numpy() for column in table.columns)
        close = abs(scores * SCORE_BINS - edge - 0.5) < 1
        near += [pair for pair in zip(scores[close], counts[close], strict=True) if score_bin(pair[0]) == edge]
    scores, counts = np.array(sorted(near)).T
    last = min(int(np.searchsorted(counts.cumsum(), within * counts.sum())), len(near) - 1)
    return round(float(scores[last]) + 5e-7, 7)  # Scores have six decimals, so the margin includes just this score.
