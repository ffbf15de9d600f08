"""The score stage: the proxy scores a shard, and writes a Parquet file with one row for each translation.

If the teacher has scored the shard, its scores stand in that file too.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.common.parallel import batched, cores, forked_pool, ordered_map
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS, Proxy
from kletter_hpc.stages.quality.proxy_task import proxy_of
from kletter_hpc.stages.quality.records import BEST_PER_CLUSTER, ScoreStatistics
from kletter_hpc.stages.quality.stages import SCORE, TEACHER_COLUMNS, teacher_score_files
from kletter_hpc.stages.quality.teacher_scores import TeacherScores, key_of
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.histogram import score_bin
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import SIGNALS, TRANSLATED, Signals, Translated, as_text, decode
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.stage import Worker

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
_TEACHER_FIELDS = [(name, pa.float64()) for name in TEACHER_COLUMNS]

_proxy: Proxy
"""The proxy. It is loaded before the pool forks, so that all processes share one copy of the language model."""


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
    recipe: str
    model: str
    teacher_key: int | None
    """The key of the teacher's scores, or None for a document without prose."""


@contextmanager
def score_worker(run: RunFolder) -> Iterator[Worker]:
    global _proxy
    _proxy = proxy_of(run)
    with forked_pool() as pool:
        yield partial(_score_shard, run, pool)


def _score_batch(batch: list[tuple[bytes, bytes]]) -> list[_Scored]:
    records = list(decode(Translated, (line for line, _ in batch)))
    signals = list(decode(Signals, (line for _, line in batch)))
    scores = _proxy.score([record.text for record in records], [each.counts for each in signals])
    return [
        _Scored(
            as_text(record.id),
            record.origin.file,
            record.origin.row,
            None if source.cluster == "null" else as_text(source.cluster),
            record.bucket,
            record.token_count,
            0.0 if record.passed_through else round(score, 6),  # The proxy has learnt nothing of these.
            source.cluster,
            record.text[:_EXCERPT],
            record.recipe,
            record.model,
            None if record.passed_through else key_of(record),
        )
        for record, source, score in zip(records, signals, scores.tolist(), strict=True)
    ]


def _teacher_scores(scores: TeacherScores, document: _Scored) -> tuple[float, ...]:
    found = (0.0, 0.0) if document.teacher_key is None else scores.get(document.teacher_key)
    if found is None:
        raise PermanentError(
            f"the teacher's score of row {document.row} of {document.file} is lost. Remove work/teacher or, in a redo, "
            "work/compare, and repeat the command"
        )
    return found


def _score_shard(run: RunFolder, pool: Executor, attempt: Attempt) -> None:
    shard, main_clusters = SCORE.label(run, attempt.task), read_index(run.corpus).main_clusters()
    translated = shard_stage(run).result(run, shard)
    lines = zip(translated.lines(run, TRANSLATED), translated.lines(run, SIGNALS), strict=True)
    batches = ordered_map(pool, _score_batch, batched(lines, lambda pair: len(pair[0]), BATCH_CHARACTERS), 2 * cores())
    documents: dict[str, dict[str, Counter[int]]] = {
        key: defaultdict(Counter) for key in ("cluster", "bucket", "recipe")
    }
    recipe_name = recipe_namer(run)
    tokens: Counter[int] = Counter()
    best: dict[str, list[tuple[float, str]]] = defaultdict(list)
    attempt.beat.units = translated.translated
    attempt.folder.mkdir(parents=True)
    teacher = TeacherScores(teacher_score_files(run, shard)) if run.config.teacher_scores_all else None
    schema = pa.schema([*_SCHEMA, *(_TEACHER_FIELDS if teacher else ())])
    proxy_tokens: dict[int, Counter[int]] = defaultdict(Counter)
    with pq.ParquetWriter(attempt.folder / "scores.parquet", schema, compression="zstd") as writer:
        group: list[tuple[object, ...]] = []
        for batch in batches:
            for each in batch:
                by_teacher = _teacher_scores(teacher, each) if teacher else ()
                edge = score_bin(score := by_teacher[0] if by_teacher else each.proxy_score)
                if teacher:
                    proxy_tokens[edge][score_bin(each.proxy_score)] += each.token_count
                documents["bucket"][each.bucket][edge] += 1
                documents["recipe"][recipe_name(each.recipe, each.model or translated.default_model)][edge] += 1
                tokens[edge] += each.token_count
                if each.cluster in main_clusters:
                    documents["cluster"][each.cluster][edge] += 1
                    keep = heapq.heappush if len(best[each.cluster]) < BEST_PER_CLUSTER else heapq.heappushpop
                    keep(best[each.cluster], (score, each.excerpt))
                group.append((*each[: len(_SCHEMA)], *by_teacher))
            attempt.beat.units_done += len(batch)
            attempt.check_stop()
            if len(group) >= _ROW_GROUP or attempt.beat.units_done == translated.translated:
                writer.write_table(pa.table(list(zip(*group, strict=True)), schema))
                group = []
    (attempt.folder / "statistics.json").write_bytes(
        ScoreStatistics(documents=documents, tokens=tokens, proxy_tokens=proxy_tokens).encode()
    )
    (attempt.folder / "best.json").write_bytes(orjson.dumps(best))
    stored = [seal(run, attempt.folder / "scores.parquet", f"scores/{shard}.parquet")]
    stored += [seal(run, attempt.folder / name) for name in ("statistics.json", "best.json")]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))
