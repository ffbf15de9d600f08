"""Making the records of a finished shard from its journals, in source order."""

from collections.abc import Iterator

from msgspec import Raw

from kletter_hpc.common.parallel import batched
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.ledger import Entry, Ledger, rejecting
from kletter_hpc.stages.translate.output import ShardWriter
from kletter_hpc.stages.translate.records import Kept, Origin, Rejected, Translated, rejection
from kletter_hpc.store.attempts import Attempt, read_heartbeats
from kletter_hpc.text import split, tokens

_BATCH_CHARACTERS = 250_000


def commit_shard(run: RunFolder, attempt: Attempt, reader: ShardReader, ledger: Ledger) -> None:
    """Join each document's chunks from the ledger, write the shard's files, and commit them."""
    translate, recipes = run.config.translate, identity.recipes(run)
    buckets, models = translate.bucket_names, {recipe.name: recipe.model for recipe in recipes}
    # A record counts in the tokenizer of the run's first model. The journal counts in that of the engine.
    counter = tokens.load_counter(run.settings.rows_tokenizer.path)
    must_recount = run.settings.has_changed_tokenizer
    with ShardWriter(run, attempt, read_index(run)) as writer:
        for rows in batched(reader.in_order(), lambda row: len(row.text) + 200, _BATCH_CHARACTERS):
            attempt.check_stop()
            entries = [[] if row.reason else ledger.entries(row.position) for row in rows]
            records = [
                _record(row, buckets[translate.bucket_index(row.tokens)], chunks)
                for row, chunks in zip(rows, entries, strict=True)
            ]
            uncounted = [r for r in records if isinstance(r, Translated) and (must_recount or not r.token_count)]
            for translated, count in zip(uncounted, counter.count_each([each.text for each in uncounted]), strict=True):
                translated.token_count = count
            for row, chunks, record in zip(rows, entries, records, strict=True):
                record.recipe = chunks[0].recipe if chunks else recipes[-1].name
                if isinstance(record, Translated):
                    record.model = models.get(record.recipe, "")
                writer.statistics.add_retries(row, chunks)
                writer.add(row, record, signals_of(chunks) if isinstance(record, Translated) else [])
        writer.commit(beat.splitter for beat in read_heartbeats(run, attempt.stage, {attempt.task}) if beat.splitter)


def signals_of(entries: list[Entry]) -> list[int]:
    """Return a document's signals, which are the sums of its chunks' signals."""
    return [sum(column) for column in zip(*(entry.signals for entry in entries), strict=True)]


def joined(row: Row, entries: list[Entry]) -> tuple[str, list[tuple[int, int, int, int]]]:
    """Return the translation and each chunk's span in both texts. Text between chunks is copied from the source."""
    pieces, chunks, position, length = [], [], 0, 0
    for entry in entries:
        pieces += [row.text[position : entry.start], entry.text]
        length += entry.start - position
        chunks.append((entry.start, entry.end, length, length + len(entry.text)))
        position, length = entry.end, length + len(entry.text)
    return "".join(pieces) + row.text[position:], chunks


def _record(row: Row, bucket: str, entries: list[Entry]) -> Translated | Rejected:
    if row.reason:
        return rejection(row, None, row.reason, row.detail)
    if failed := rejecting(entries):
        return _rejection(row, bucket, entries, failed)
    first, (text, chunks) = entries[0], joined(row, entries)
    untranslated = [
        (offset + start, offset + end)
        for entry, (_, _, offset, _) in zip(entries, chunks, strict=True)
        for _, _, start, end in entry.untranslated
    ]
    warnings = {warning for entry in entries for warning in entry.warnings}
    warnings |= {"untranslated"} if untranslated else set()
    warnings |= {"unchanged"} if first.end and text == row.text else set()
    return Translated(
        id=Raw(row.id),
        text=text,
        metadata=Raw(row.metadata),
        cluster_id=Raw(row.cluster),
        bucket=bucket,
        token_count=first.tokens if text == first.text else 0,  # The others are counted afterwards, in a batch.
        source_token_count=row.tokens,
        origin=Origin(row.file, row.row),
        passed_through=first.end == 0,
        chunks=chunks,
        warnings=sorted(warnings),
        untranslated=untranslated,
        copies=row.copies,
    )


def _rejection(row: Row, bucket: str, entries: list[Entry], failed: Entry) -> Rejected:
    detail = f"chunk {failed.index + 1} of {failed.count}: {', '.join(failed.failures)}. {failed.detail}".strip()
    rejected = rejection(row, bucket, str(failed.reason), detail)
    rejected.last_attempt = failed.text if failed.last_attempt is None else failed.last_attempt
    rejected.failed_span = failed.failed_span or (failed.start, failed.end)
    rejected.kept = [kept for entry in entries if entry.fault or not entry.reason for kept in _kept(row, entry)]
    return rejected


def _kept(row: Row, entry: Entry) -> Iterator[Kept]:
    """Yield the stretches of a chunk that are translated."""
    position, text_position, ends = 0, 0, (entry.end - entry.start, 0, len(entry.text), 0)
    for start, end, text_start, text_end in [*entry.untranslated, ends]:
        if span := split.trim(row.text, entry.start + position, entry.start + start):
            yield Kept(*span, entry.text[text_position:text_start].strip(), entry.warnings)
        position, text_position = end, text_end
