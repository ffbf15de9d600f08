"""Deciding whether finished shards have too many rejects to go on, and finding shards and nodes that stand out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from statistics import median

from pydantic import BaseModel

from kletter_hpc.stages.prepare.shards import Shard, read_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.records import ShardManifest
from kletter_hpc.store.attempts import Heartbeat

# A small run is not stopped for a handful of rows.
FEW_ROWS, _FEW_TOKENS = 10, 10_000
# One or two bad shards may be the work of a bad node, or a bad corner of the corpus.
_BAD_SHARDS = 3
_FEWEST_OUTLYING_ROWS = 5


class Outlier(BaseModel):
    """A shard, or the shards of one node, with far more rejects than is usual in the run."""

    shards: list[str]
    nodes: list[str]
    rejected_share: float
    usual_share: float

    def __str__(self) -> str:
        nodes = ", ".join(self.nodes) or "an unknown node"
        single_shard = f"Shard {self.shards[0]}, translated on {nodes},"
        subject = single_shard if len(self.shards) == 1 else f"The node {nodes}, over {len(self.shards)} shards,"
        return f"{subject} rejected {self.rejected_share:.1%} of its rows, where {self.usual_share:.1%} is usual."


def exceeds_limit(run: RunFolder, shards: dict[str, ShardManifest], among: Iterable[Shard]) -> bool:
    """Return whether these shards' rejects exceed run.max_reject_share of the rows or the tokens in `among`."""
    limit, among = run.config.run.max_reject_share, list(among)
    rows = sum(sum(manifest.rejected.values()) for manifest in shards.values())
    tokens = sum(manifest.rejected_source_tokens for manifest in shards.values())
    too_many = rows > limit * sum(each.rows for each in among) or tokens > limit * sum(each.tokens for each in among)
    return too_many and (rows > FEW_ROWS or tokens > _FEW_TOKENS)


def too_many_rejects(run: RunFolder, shards: dict[str, ShardManifest], finished: bool) -> str | None:
    """Return why the run must stop, or None. Until it is `finished`, that takes more evidence than one bad shard."""
    shards = _of_current_recipe(run, shards)
    if not shards:
        return None
    planned = read_index(run.corpus).shards
    ended = [planned[name] for name in shards]
    if not exceeds_limit(run, shards, ended):
        return None
    bad_shards = sum(exceeds_limit(run, {name: manifest}, [planned[name]]) for name, manifest in shards.items())
    if not (finished or bad_shards >= _BAD_SHARDS or exceeds_limit(run, shards, planned.values())):
        return None
    reasons = sum((Counter(manifest.rejected) for manifest in shards.values()), Counter[str]())
    tokens = sum(manifest.rejected_source_tokens for manifest in shards.values())
    return (
        f"in {len(shards):,} of {len(planned):,} shards, {reasons.total() / sum(each.rows for each in ended):.1%} of "
        f"the rows were rejected ({', '.join(f'{count:,} {reason}' for reason, count in reasons.most_common())}). "
        f"They hold {tokens / max(sum(each.tokens for each in ended), 1):.1%} of the source tokens. That is more than "
        "run.max_reject_share allows, so the run stops. `kletter show --reason any` shows some. To go on, raise the "
        "limit; `kletter redo` can translate the rejects afterwards. For another prompt or model, add --accept-changes"
    )


def _of_current_recipe(run: RunFolder, shards: dict[str, ShardManifest]) -> dict[str, ShardManifest]:
    """Leave out the shards of earlier recipes, since the user has dealt with their rejects by changing the recipe."""
    recipes = identity.recipes(run) if shards else []
    return {name: each for name, each in shards.items() if len(recipes) == 1 or recipes[-1].name in each.recipes}


def find_outliers(shards: dict[str, ShardManifest], beats: list[Heartbeat]) -> list[Outlier]:
    """Return the nodes and then the shards whose rejects stand out, the worst first."""
    rejected = {name: sum(manifest.rejected.values()) for name, manifest in shards.items()}
    rows = {name: manifest.translated + rejected[name] for name, manifest in shards.items()}
    nodes_of, shards_of = defaultdict(set), defaultdict(set)
    for beat in beats:
        if beat.ready and beat.task in shards:
            nodes_of[beat.task].add(beat.place.node)
            shards_of[beat.place.node].add(beat.task)
    groups = [({name}, nodes_of[name], len(shards) > 2) for name in shards]
    groups += [(names, {node}, 1 < len(names) < len(shards)) for node, names in shards_of.items()]
    shares = {name: rejected[name] / rows[name] for name in shards}
    overall, outliers = median(shares.values()) if shares else 0, []
    for names, nodes, has_others in groups:
        if has_others:
            usual = overall if len(names) == 1 else median(shares[name] for name in shares.keys() - names)
            found, total = sum(rejected[name] for name in names), sum(rows[name] for name in names)
            # The square root allows for chance, and the last term passes over differences too small to matter.
            if found >= max(_FEWEST_OUTLYING_ROWS, 2 * usual * total + 4 * math.sqrt(usual * total) + total / 100):
                share = found / total
                outliers.append(
                    Outlier(shards=sorted(names), nodes=sorted(nodes), rejected_share=share, usual_share=usual)
                )
    return sorted(outliers, key=lambda outlier: (len(outlier.shards) == 1, -outlier.rejected_share))
