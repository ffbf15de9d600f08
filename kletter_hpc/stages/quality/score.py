"""Scoring a shard: a Parquet file beside it, row for row."""

import heapq
from collections import Counter, defaultdict
from concurrent.futures import Executor
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import from_json

from kletter_hpc.common.parallel import batched, cores, forked_pool, ordered_map
from kletter_hpc.stages.documents import as_text, output_lines
from kletter_hpc.stages.prepare.shards import read_shard_manifests
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS, Proxy, proxy_of
from kletter_hpc.stages.quality.records import BEST_PER_CLUSTER, ScoreStatistics, score_tasks
from kletter_hpc.stages.translate.histogram import score_bin
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, read_lines, seal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import planned

_EXCERPT = 600
_ROW_GROUP = 20_000
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "file": pa.string(),
        "row": pa.int64(),
        "cluster_id": pa.string(),
        "bucket": pa.string(),
        "token_count": pa.int64(),
        "proxy_score": pa.float64(),
    }
)

_proxy: Proxy
"""Loaded before the pool forks, so that all its processes share one copy of the language model."""


class _Scored(NamedTuple):
    id: str
    file: str
    row: int
    cluster_id: str | None
    bucket: str
    token_count: int
    proxy_score: float
    cluster: str
    excerpt: str


def scoring_pool(run: RunFolder) -> Executor:
    global _proxy
    _proxy = proxy_of(run)
    return forked_pool()


def _score_batch(batch: list[tuple[bytes, bytes]]) -> list[_Scored]:
    records = [from_json(line) for line, _ in batch]
    scores = _proxy.score([record["text"] for record in records], [orjson.loads(line)[1] for _, line in batch])
    return [
        _Scored(
            as_text(record["id"]),
            record["origin"]["file"],
            record["origin"]["row"],
            None if record["cluster_id"] is None else as_text(record["cluster_id"]),
            record["bucket"],
            record["token_count"],
            0.0 if record["passed_through"] else round(score, 6),  # the proxy has learnt nothing of these
            orjson.loads(signals)[0],
            record["text"][:_EXCERPT],
        )
        for record, (_, signals), score in zip(records, batch, scores.tolist(), strict=True)
    ]


def score_shard(attempt: Attempt, pool: Executor) -> None:
    run = attempt.run
    shard = planned({task: shard for shard, task in score_tasks(run).items()}, attempt)
    translated = read_shard_manifests(run)[shard]
    lines = zip(output_lines(run, "translated", shard), read_lines(translated.file(run, "signals.zst")), strict=True)
    batches = ordered_map(pool, _score_batch, batched(lines, lambda pair: len(pair[0]), BATCH_CHARACTERS), 2 * cores())
    documents: dict[str, dict[str, Counter[int]]] = {"cluster": defaultdict(Counter), "bucket": defaultdict(Counter)}
    tokens: Counter[int] = Counter()
    best: dict[str, list[tuple[float, str]]] = defaultdict(list)
    attempt.beat.units = translated.translated
    attempt.folder.mkdir(parents=True)
    with pq.ParquetWriter(attempt.folder / "scores.parquet", _SCHEMA, compression="zstd") as writer:
        group: list[tuple[object, ...]] = []
        for batch in batches:
            for each in batch:
                edge = score_bin(each.proxy_score)
                documents["cluster"][each.cluster][edge] += 1
                documents["bucket"][each.bucket][edge] += 1
                tokens[edge] += each.token_count
                keep = heapq.heappush if len(best[each.cluster]) < BEST_PER_CLUSTER else heapq.heappushpop
                keep(best[each.cluster], (each.proxy_score, each.excerpt))
                group.append(each[: len(_SCHEMA)])
            attempt.beat.units_done += len(batch)
            attempt.check_stop()
            if len(group) >= _ROW_GROUP or attempt.beat.units_done == translated.translated:
                writer.write_table(pa.table(list(zip(*group, strict=True)), _SCHEMA))
                group = []
    (attempt.folder / "statistics.json").write_bytes(ScoreStatistics(documents=documents, tokens=tokens).encode())
    (attempt.folder / "best.json").write_bytes(orjson.dumps(best))
    stored = [seal(run, attempt.folder / "scores.parquet", f"scores/{shard}.parquet")]
    stored += [seal(run, attempt.folder / name) for name in ("statistics.json", "best.json")]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))
