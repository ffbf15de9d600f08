import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kletter_hpc.config.release import SelectConfig, SplitConfig
from kletter_hpc.stages.release.held_out import choose_validation
from kletter_hpc.stages.release.plan import add_split, members
from kletter_hpc.stages.release.records import HeldOut, Plan
from kletter_hpc.stages.release.tally import TALLY_ROW


def corpus(seed, size=20_000, clusters=6):
    rng = np.random.default_rng(seed)
    tally = np.zeros(size, TALLY_ROW)
    tally["cluster"] = np.minimum(rng.geometric(0.4, size) - 1, clusters - 1)
    tally["tokens"], tally["score"] = rng.lognormal(6, 1.2, size) + 1, rng.random(size).round(6)
    hashes = rng.integers(0, 2**64, (3, size), np.uint64)
    # A third of the texts and of the sources occur more than once.
    tally["key"], tally["text"], tally["source"] = hashes[0], rng.choice(hashes[1], size), rng.choice(hashes[2], size)
    return tally, {str(c): int(tally["tokens"][tally["cluster"] == c].sum()) for c in range(clusters)}


def plan_of(tally, source, shards=1, **split):
    def tallies():
        return iter(np.array_split(tally, shards))

    keys, held_out = choose_validation(tallies, None, HeldOut(sources=set(), texts=set()))
    sources = sorted(held_out.sources)
    plan = Plan(attempt="", source_tokens=source, validation_keys=keys, validation_sources=sources, splits={})
    for name, config in {"a": SplitConfig(**split), "validation": SplitConfig()}.items():
        add_split(plan, tallies, SelectConfig(), name, config)
    return plan


@settings(max_examples=25)
@given(seed=st.integers(0, 99), share=st.floats(0.003, 0.3), shards=st.integers(2, 30))
def test_a_split_meets_its_budget_in_the_sources_proportions_however_it_is_sharded(seed, share, shards):
    tally, source = corpus(seed)
    budget = int(share * sum(source.values()))
    plan = plan_of(tally, source, min_score=0.5, tokens=budget)
    chosen, held_out = (tally[members(tally, plan, name)] for name in ("a", "validation"))
    assert 0.99 * budget <= chosen["tokens"].sum() == plan.splits["a"].tokens <= budget
    assert len(chosen) == plan.splits["a"].documents and chosen["score"].min() >= 0.5
    for cluster, tokens in source.items():
        own = chosen["tokens"][chosen["cluster"] == int(cluster)].sum()
        assert own / budget == pytest.approx(tokens / sum(source.values()), abs=0.01)
    assert len(np.unique(held_out["text"])) == len(held_out) == 400
    assert (
        not np.isin(chosen["text"], held_out["text"]).any() and not np.isin(chosen["source"], held_out["source"]).any()
    )
    assert plan_of(tally, source, shards, min_score=0.5, tokens=budget) == plan


def test_a_share_keeps_the_best():
    tally, source = corpus(0)
    chosen = members(tally, plan_of(tally, source, 7, keep_share=0.25), "a")
    everything = members(tally, plan_of(tally, source), "a")
    assert tally["tokens"][chosen].sum() / tally["tokens"][everything].sum() == pytest.approx(0.25, abs=0.003)
    assert tally["score"][chosen].min() > tally["score"][everything & ~chosen].max()


def test_a_cluster_that_falls_short_is_named_and_not_made_up_for():
    tally, source = corpus(0)
    tally["score"][tally["cluster"] == 1] = 0
    split = plan_of(tally, source, min_score=0.1, tokens=1_000_000).splits["a"]
    missing = round(1_000_000 * source["1"] / sum(source.values()))
    assert split.shortfall.endswith(f"tokens: cluster 1 falls short by {missing:,}")
    assert split.tokens == pytest.approx(1_000_000 - missing, abs=100)
    tally, source = corpus(0, clusters=11)
    tally["score"][tally["cluster"] == 10] = 0
    split = plan_of(tally, source, min_score=0.1, tokens=1_000_000).splits["a"]
    assert "cluster 10 falls short" in split.shortfall and not split.misses_its_budget
