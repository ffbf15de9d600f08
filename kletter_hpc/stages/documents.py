"""Reading a run's documents back, each with its source."""

import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import repeat
from typing import Any

import orjson
from pydantic_core import from_json, to_json

from kletter_hpc.common.errors import KletterError
from kletter_hpc.stages.prepare.shards import ShardManifest, ShardReader, read_index, read_shard_manifests
from kletter_hpc.stages.quality.records import score_tasks
from kletter_hpc.store.commit import Manifest, read_lines
from kletter_hpc.store.folder import RunFolder


@dataclass
class Document:
    source: str | None
    """None if it was not asked for."""
    text: str | None
    """The translation or, of a rejected document, the last attempt at the chunk that failed."""
    reason: str | None
    """Why it was rejected."""
    record: dict[str, Any]
    """As in translated/ or rejected/."""
    proxy_score: float | None = None


def output_lines(run: RunFolder, kind: str, shard: str) -> Iterator[bytes]:
    """Of translated/ or rejected/. A shard has no file for a kind that it has none of."""
    if (path := run.path / kind / f"{shard}.jsonl.zst").exists():
        yield from read_lines(path)


def as_text(value: object) -> str:
    """An id or a cluster, where a column has to have one type."""
    return value if isinstance(value, str) else to_json(value).decode()


def source_reader(run: RunFolder, shard: str) -> Callable[[dict[str, Any]], str]:
    """Gives the source of a record of this shard. Only the parts that hold those asked for are read."""

    @cache
    def opened() -> tuple[ShardReader, dict[str, int], int]:
        index = read_index(run.corpus)
        assert index
        return ShardReader(run.corpus, index.shards[shard]), index.file_starts(), index.shards[shard].first_row

    def source_of(record: dict[str, Any]) -> str:
        reader, starts, first_row = opened()
        return reader.row(starts[record["origin"]["file"]] + record["origin"]["row"] - first_row).text

    return source_of


def shard_scores(run: RunFolder, task: str | None) -> list[float] | None:
    """Row for row with the shard's translations, once this score task is committed."""
    import pyarrow.parquet as pq

    if task is None or not (path := run.manifest("score", task)).exists():
        return None
    return pq.ParquetFile(Manifest.read(path).file(run, "scores.parquet")).read(["proxy_score"])[0].to_pylist()


def as_documents(
    run: RunFolder, shard: str, records: Iterable[dict[str, Any]], sources: bool = True
) -> Iterator[Document]:
    source_of = source_reader(run, shard)
    for record in records:
        if "reason" in record:
            yield Document(record["source"], record["last_attempt"], record["reason"], record)
        else:
            yield Document(source_of(record) if sources else None, record["text"], None, record)


def all_documents(run: RunFolder, sources: bool, rejected: bool) -> Iterator[Document]:
    tasks = score_tasks(run) if run.config.quality and not rejected else {}
    for shard in read_shard_manifests(run):
        records = map(from_json, output_lines(run, "rejected" if rejected else "translated", shard))
        scores = shard_scores(run, tasks.get(shard)) or repeat(None)
        for document, score in zip(as_documents(run, shard, records, sources), scores, strict=False):
            document.proxy_score = score
            yield document


def find_documents(run: RunFolder, id: str | None, reason: str | None, count: int, seed: int) -> list[Document]:
    if not (manifests := read_shard_manifests(run)):
        raise KletterError(f"{run.path} has no finished shard yet")
    if id is not None:
        found = _by_id(run, list(manifests), id, count)
    else:
        found = _sample(run, manifests, reason, count, random.Random(seed))
    if not found:
        known = sorted({name for manifest in manifests.values() for name in manifest.rejected | manifest.warnings})
        wanted = (
            f"the id '{id}'" if id is not None else f"the reason '{reason}' (there are: {', '.join(known) or 'none'})"
        )
        raise KletterError(f"no document in the finished shards has {wanted}")
    return found


def _by_id(run: RunFolder, shards: list[str], id: str, count: int) -> list[Document]:
    beginnings = (b'{"id":%b,' % orjson.dumps(id), b'{"id":%b,' % id.encode())  # as text, or as a number
    found: list[Document] = []
    for shard in shards:
        lines = (line for kind in ("translated", "rejected") for line in output_lines(run, kind, shard))
        if records := [from_json(line) for line in lines if line.startswith(beginnings)]:
            found += as_documents(run, shard, records)
        if len(found) >= count:
            break
    return found[:count]


def _sample(
    run: RunFolder,
    manifests: dict[str, ShardManifest],
    reason: str | None,
    count: int,
    rng: random.Random,
) -> list[Document]:
    """The manifests say how many each shard has, so only the shards that are drawn are read."""
    sizes: dict[str, int]
    matches: Callable[[bytes], bool]
    if reason is None:
        kind, sizes, matches = "translated", {s: m.translated for s, m in manifests.items()}, bool
    elif reason == "any":
        kind, sizes, matches = "rejected", {s: sum(m.rejected.values()) for s, m in manifests.items()}, bool
    elif any(reason in manifest.rejected for manifest in manifests.values()):
        kind, sizes = "rejected", {s: m.rejected.get(reason, 0) for s, m in manifests.items()}
        matches = lambda line: from_json(line)["reason"] == reason  # noqa: E731
    else:
        kind, sizes = "translated", {s: m.warnings.get(reason, 0) for s, m in manifests.items()}
        matches = lambda line: reason in from_json(line)["warnings"]  # noqa: E731
    total = sum(sizes.values())
    drawn, before = rng.sample(range(total), min(count, total)), 0
    found: list[Document] = []
    for shard, size in sizes.items():
        if own := {number - before for number in drawn if 0 <= number - before < size}:
            numbered = zip(range(max(own) + 1), filter(matches, output_lines(run, kind, shard)), strict=False)
            found += as_documents(run, shard, [from_json(line) for number, line in numbered if number in own])
        before += size
    return found
