"""Which documents are in a pilot. Each has a fixed draw between 0 and 1, and is in if that is below its rate."""

from collections import Counter
from collections.abc import Iterable

from kletter_hpc.common.hashing import hash64
from kletter_hpc.config.quality import LARGEST_FLOOR, LARGEST_PILOT
from kletter_hpc.stages.prepare.parts import Stratum

# So that a trial of one shard is enough for a proxy.
_SHARD_CANDIDATES = 2000
_FLOORS_ADD = 0.25


def draw(file: str, row: int) -> float:
    return hash64("pilot", file, row) / 2**64


def rates(strata: Iterable[Stratum], documents: int, floor: int) -> dict[tuple[str, str], float]:
    """By cluster and bucket: proportional, and higher where a cluster or a bucket would fall below the floor."""
    clusters, buckets, cells = Counter[str](), Counter[str](), set()
    for stratum in strata:
        clusters[stratum.cluster] += stratum.documents
        buckets[stratum.bucket] += stratum.documents
        cells.add((stratum.cluster, stratum.bucket))
    share, cluster_floor = documents / max(clusters.total(), 1), float(floor)
    # Thousands of small clusters must not multiply the pilot, so their floor sinks until it adds little.
    while sum(max(0, min(cluster_floor, size) - share * size) for size in clusters.values()) > _FLOORS_ADD * documents:
        cluster_floor *= 0.8
    return {(c, b): min(1, max(share, cluster_floor / clusters[c], floor / buckets[b])) for c, b in cells}


def candidate_rates(corpus: Iterable[Stratum], shard_rows: int) -> dict[tuple[str, str], float]:
    """Translate sets these aside with their sources, whatever the config, so that any pilot reads nothing else."""
    least = min(1, _SHARD_CANDIDATES / shard_rows)
    return {cell: max(rate, least) for cell, rate in rates(corpus, LARGEST_PILOT, LARGEST_FLOOR).items()}
