"""Choosing the documents of the pilot, which is the sample that the teacher scores.

Each document has a fixed draw between 0 and 1, and is in the pilot if its draw is below its stratum's rate.
"""

from collections import Counter
from collections.abc import Iterable

from kletter_hpc.common.hashing import hash64
from kletter_hpc.config.quality import LARGEST_FLOOR, LARGEST_PILOT
from kletter_hpc.stages.prepare.parts import Stratum

# Each shard sets aside about this many candidates or more, so that one shard is enough to train a proxy.
_SHARD_CANDIDATES = 2000
_MOST_ADDED_BY_FLOORS = 0.25


def draw(file: str, row: int) -> float:
    """Return a document's draw, a number between 0 and 1 that depends only on its origin."""
    return hash64("pilot", file, row) / 2**64


def rates(strata: Iterable[Stratum], documents: int, floor: int) -> dict[tuple[str, str], float]:
    """Return the sampling rate by cluster and bucket. It is uniform, but raised where either would miss `floor`."""
    clusters, buckets, cells = Counter[str](), Counter[str](), set()
    for stratum in strata:
        clusters[stratum.cluster] += stratum.documents
        buckets[stratum.bucket] += stratum.documents
        cells.add((stratum.cluster, stratum.bucket))
    share, cluster_floor = documents / max(clusters.total(), 1), float(floor)
    # Thousands of small clusters must not multiply the pilot, so their floor sinks until it adds little.
    while (
        sum(max(0, min(cluster_floor, size) - share * size) for size in clusters.values())
        > _MOST_ADDED_BY_FLOORS * documents
    ):
        cluster_floor *= 0.8
    return {(c, b): min(1, max(share, cluster_floor / clusters[c], floor / buckets[b])) for c, b in cells}


def candidate_rates(corpus: Iterable[Stratum], shard_rows: int) -> dict[tuple[str, str], float]:
    """Return the rates at which translate sets documents aside with their sources.

    They suit the largest pilot that a config may ask for, so that no pilot has to read anything else.
    """
    least = min(1, _SHARD_CANDIDATES / shard_rows)
    return {cell: max(rate, least) for cell, rate in rates(corpus, LARGEST_PILOT, LARGEST_FLOOR).items()}
