"""Rebuilding a shard's manifest and side files from its translations and sources, without the engine."""

import heapq
import logging
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.common.errors import Interrupted, KletterError, PermanentError
from kletter_hpc.common.zstd import read_lines
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.chosen import input_rows
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.output import ShardWriter, published_name
from kletter_hpc.stages.translate.records import (
    REJECTED,
    TRANSLATED,
    Identified,
    Origin,
    Rejected,
    ShardManifest,
    Translated,
    decode,
    rejection,
)
from kletter_hpc.stages.translate.stages import TRANSLATE, once_committed, shard_stage
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import reopened_manifest, set_aside, whole_names
from kletter_hpc.text.signals import pair_signals

log = logging.getLogger(__name__)


def restore_shard(run: RunFolder, attempt: Attempt, sources: RunFolder) -> bool:
    """Commit the shard from the translations that it has, and return False if it has none."""
    before = ShardManifest.read_if_whole(reopened_manifest(run, attempt.stage, attempt.task))
    kept = _intact_by_manifest(run, before) if before else _intact_without_manifest(run, attempt)
    if not before and TRANSLATED not in kept:
        return False
    index = read_index(sources)
    default_model = before.default_model if before else identity.recipes(run)[0].model
    rows = ShardReader(sources, index.shards[attempt.task]).in_order()
    with ShardWriter(run, attempt, index, kept) as writer:
        for row, record in _pairs(run, rows, kept):
            signals = []
            if isinstance(record, Translated):
                record.model = record.model or default_model
                by_chunk = (pair_signals(row.text[a:b], record.text[c:d]) for a, b, c, d in record.chunks)
                signals = [sum(column) for column in zip(*by_chunk, strict=True)]
            writer.add(row, record, signals)
            attempt.check_stop()
        if before:
            writer.statistics.inherit_retries(run, before)
        writer.commit(before.splitters if before else [], default_model)
    log.info("shard %s is restored from its translations, without the engine", attempt.task)
    return True


def _intact_by_manifest(run: RunFolder, manifest: ShardManifest) -> dict[str, Path]:
    stored = {name: file for name in (TRANSLATED, REJECTED) if (file := manifest.stored(name))}
    kept = {name: path for name, file in stored.items() for path in whole_names(run, file, by_checksum=True)}
    if TRANSLATED in stored and TRANSLATED not in kept:
        for path in stored[TRANSLATED].names(run):
            set_aside(run, path)
        set_aside(run, reopened_manifest(run, *Path(stored[TRANSLATED].path).parts[1:3]))
        raise _lost(path)
    return kept


def _intact_without_manifest(run: RunFolder, attempt: Attempt) -> dict[str, Path]:
    """Return the shard's files that pass their own zstd checksums, and move the others to damaged/."""
    published = {name: run.path / published_name(name, attempt.task) for name in (TRANSLATED, REJECTED)}
    found = {name: path for name, path in published.items() if attempt.stage == shard_stage(run).name and path.exists()}
    for folder in once_committed(attempt.folder.parent) if attempt.stage == TRANSLATE.name else ():
        found.setdefault(TRANSLATED, folder / TRANSLATED)
        if _is_whole(folder / REJECTED):  # A shard without rejects has an empty file.
            found.setdefault(REJECTED, folder / REJECTED)
    kept = {name: path for name, path in found.items() if _is_whole(path)}
    if attempt.task_committed:  # These are the files of a rival attempt, which has just won.
        raise Interrupted("another attempt has finished this task")
    for name, path in found.items():
        if name not in kept or TRANSLATED not in kept:
            set_aside(run, path)
    if TRANSLATED in found and TRANSLATED not in kept:
        raise _lost(published[TRANSLATED])
    return kept


def _is_whole(path: Path) -> bool:
    try:
        return sum(1 for _ in read_lines(path)) > 0
    except KletterError, FileNotFoundError:
        return False


def _lost(path: Path) -> PermanentError:
    return PermanentError(
        f"{path} is damaged or missing, and what was left of it is in damaged/. "
        "`kletter verify --repair` lets that shard be translated again"
    )


def _pairs(run: RunFolder, rows: Iterator[Row], kept: dict[str, Path]) -> Iterator[tuple[Row, Translated | Rejected]]:
    """Yield each row with its record. If the rejects are lost, each untranslated row gets a new rejection."""
    translations = decode(Translated, read_lines(kept[TRANSLATED]) if TRANSLATED in kept else ())
    rejects = decode(Rejected, read_lines(kept[REJECTED]) if REJECTED in kept else ())
    translated, rejected = next(translations, None), next(rejects, None)
    mismatch = PermanentError(
        f"{kept.get(TRANSLATED)} does not hold the rows that the input has now. Restore the input, or move that file "
        "away to have its shard translated again"
    )
    for row in rows:
        origin = Origin(row.file, row.row)
        if translated and (translated.origin, translated.source_token_count) == (origin, row.tokens):
            yield row, translated
            translated = next(translations, None)
        elif rejected and rejected.origin == origin:
            yield row, rejected
            rejected = next(rejects, None)
        elif REJECTED in kept:
            raise mismatch
        elif row.reason:
            yield row, rejection(row, None, row.reason, row.detail)
        else:
            bucket = run.config.translate.bucket_names[run.config.translate.bucket_index(row.tokens)]
            record = rejection(row, bucket, "record_lost", "it was rejected, and the file that said why is lost")
            record.failed_span = (0, len(row.text))
            yield row, record
    if translated or rejected:
        raise mismatch


def prove_rows(run: RunFolder, shard: str, manifest: ShardManifest) -> dict[str, int]:
    """Check that a shard's records are exactly its input rows, in order, and count them."""
    index, counts = read_index(run.corpus), {TRANSLATED: 0, REJECTED: 0}
    starts, wanted = index.file_starts(), input_rows(run.corpus, index, shard)

    def positions(name: str) -> Iterator[tuple[int, str, int]]:
        for record in decode(Identified, manifest.lines(run, name)):
            counts[name] += 1
            yield starts.get(record.origin.file, -1) + record.origin.row, record.origin.file, record.origin.row

    for position, file, row in heapq.merge(*map(positions, counts)):
        if position != next(wanted, None):
            raise KletterError(f"row {row} of {file} is out of place, or the row before it is missing")
    if sum(counts.values()) != index.shards[shard].rows:
        raise KletterError(f"rows are missing or extra: it has {sum(counts.values())} of {index.shards[shard].rows}")
    return {"translated": counts[TRANSLATED], "rejected": counts[REJECTED], "records": sum(counts.values())}
