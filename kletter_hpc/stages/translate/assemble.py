"""Making the records of a finished shard from its journals, in source order."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from kletter_hpc.common.parallel import batched
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Index, ShardReader
from kletter_hpc.stages.translate.ledger import Entry, Ledger
from kletter_hpc.stages.translate.output import ShardWriter
from kletter_hpc.store.attempts import Attempt, read_heartbeats
from kletter_hpc.text import tokens

_BATCH_CHARACTERS = 250_000


def commit_shard(attempt: Attempt, index: Index, reader: ShardReader, ledger: Ledger, counter: tokens.Counter) -> None:
    with ShardWriter(attempt, index) as writer:
        for row, entries, record in _records(attempt, reader, ledger, counter):
            writer.statistics.add_retries(row, entries)
            writer.add(row, record, signals_of(entries))
        writer.commit(
            beat.splitter for beat in read_heartbeats(attempt.run, "translate", attempt.task) if beat.splitter
        )


def signals_of(entries: list[Entry]) -> list[int]:
    return [sum(column) for column in zip(*(entry.signals for entry in entries), strict=True)]


def _records(
    attempt: Attempt, reader: ShardReader, ledger: Ledger, counter: tokens.Counter
) -> Iterator[tuple[Row, list[Entry], dict[str, Any]]]:
    translate = attempt.run.config.translate
    buckets, model = translate.bucket_names, attempt.run.config.engine.model
    for rows in batched(chain.from_iterable(reader.in_order()), lambda row: len(row.text) + 200, _BATCH_CHARACTERS):
        attempt.check_stop()
        part: list[tuple[Row, list[Entry], dict[str, Any]]] = []
        for row in rows:
            if row.reason:
                part.append((row, [], _rejection(row, None, None)))
                continue
            entries, bucket = ledger.entries(row.position), buckets[translate.bucket_index(row.tokens)]
            record = (
                _rejection(row, bucket, entries[0]) if entries[0].reason else _translation(row, bucket, entries, model)
            )
            part.append((row, entries, record))
        recount = [record for _, _, record in part if record.get("token_count", 0) is None]
        for record, count in zip(recount, counter.count_each([each["text"] for each in recount]), strict=True):
            record["token_count"] = count
        yield from part


def joined(row: Row, entries: list[Entry]) -> tuple[str, list[tuple[int, int, int, int]]]:
    """The translation, and where its chunks lie on both sides. What lies between them is copied from the source."""
    pieces, chunks, position, length = [], [], 0, 0
    for entry in entries:
        pieces += [row.text[position : entry.start], entry.text]
        length += entry.start - position
        chunks.append((entry.start, entry.end, length, length + len(entry.text)))
        position, length = entry.end, length + len(entry.text)
    return "".join(pieces) + row.text[position:], chunks


def _translation(row: Row, bucket: str | None, entries: list[Entry], model: str) -> dict[str, Any]:
    text, chunks = joined(row, entries)
    return {
        "id": (row.id),
        "text": text,
        "metadata": (row.metadata),
        "cluster_id": (row.cluster),
        "bucket": bucket,
        "token_count": entries[0].tokens if text == entries[0].text else None,
        "source_token_count": row.tokens,
        "origin": {"file": row.file, "row": row.row},
        "passed_through": entries[0].end == 0,
        "chunks": chunks,
        "warnings": sorted({warning for entry in entries for warning in entry.warnings}),
        "model": model,
    }


def _rejection(row: Row, bucket: str | None, entry: Entry | None) -> dict[str, Any]:
    return {
        "id": (row.id),
        "reason": entry.reason if entry else row.reason,
        "detail": f"chunk {entry.index + 1} of {entry.count}: {', '.join(entry.failures)}. {entry.detail}".strip()
        if entry
        else row.detail,
        "source": row.text,
        "last_attempt": entry.text if entry else None,
        "failed_span": (entry.start, entry.end) if entry else None,
        "metadata": (row.metadata),
        "cluster_id": (row.cluster),
        "bucket": bucket,
        "source_token_count": row.tokens,
        "origin": {"file": row.file, "row": row.row},
    }
