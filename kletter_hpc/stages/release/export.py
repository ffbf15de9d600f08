"""The select stage, in which each task writes one file of a split in every format."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from msgspec import UNSET
from msgspec.structs import replace

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.parallel import batched
from kletter_hpc.config.release import SOURCE_SUFFIX, VALIDATION
from kletter_hpc.stages.release.formats import JsonlWriter, MegatronWriter, ParquetWriter, Writer, count_rows
from kletter_hpc.stages.release.records import SplitFile, SplitRecord
from kletter_hpc.stages.release.shuffle import ORDER_BYTES, collect
from kletter_hpc.stages.release.stages import PLAN, SELECT, output_files
from kletter_hpc.stages.release.tally import clusters_of
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import decode
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_BATCH_BYTES = 4 << 20


def write_file(run: RunFolder, attempt: Attempt) -> None:
    select, label = run.config.select, SELECT.label(run, attempt.task)
    assert select
    PLAN.all_results(run)
    split, number = (files := output_files(run))[label]
    lines = sorted(collect(run, list(files).index(label)))
    attempt.beat.units = len(lines)
    names = ([split, split + SOURCE_SUFFIX] if select.source else [split]) if lines else []
    with ExitStack() as stack:
        writers = [
            [stack.enter_context(closing(_writer(run, attempt, kind, name, number))) for kind in set(select.formats)]
            for name in names
        ]
        for batch in batched(lines, len, _BATCH_BYTES):
            attempt.check_stop()
            records = list(decode(SplitRecord, (line[ORDER_BYTES:] for line in batch)))
            for side, side_writers in zip(_sides(run, records), writers, strict=False):
                for writer in side_writers:
                    writer.write(side)
            attempt.beat.units_done += len(batch)
    paths = [path for side_writers in writers for writer in side_writers for path in writer.paths]
    stored = [seal(run, path, f"splits/{path.name.replace('+', '/')}") for path in paths]
    commit(attempt, SplitFile(attempt=attempt.id, files=stored, documents=len(lines)))


def _sides(run: RunFolder, records: list[SplitRecord]) -> Iterator[list[SplitRecord]]:
    """Yield the translations and then, if the records have them, the sources."""
    yield [replace(record, source=UNSET) for record in records]
    if sources := [record.source for record in records if isinstance(record.source, str)]:
        counts = load_counter(run.settings.models["select.tokenizer"].path).count_each(sources)
        pairs = zip(records, sources, counts, strict=True)
        yield [
            replace(record, text=text, token_count=count, untranslated=record.untranslated and [], source=UNSET)
            for record, text, count in pairs
        ]


def count_documents(run: RunFolder, task: str, manifest: Manifest) -> dict[str, int]:
    """Count the documents in one file of a split, and raise an error if its formats disagree."""
    counts = {count for file in manifest.files if (count := count_rows(file.locate(run))) is not None}
    if len(counts) > 1:
        raise KletterError(f"its files hold different numbers of documents: {sorted(counts)}")
    return {f"documents of the split {output_files(run)[SELECT.label(run, task)][0]}": sum(counts)}


def _writer(run: RunFolder, attempt: Attempt, kind: str, name: str, number: int) -> Writer:
    attempt.folder.mkdir(parents=True, exist_ok=True)
    stem, select = attempt.folder / f"{kind}+{name}+{number:05d}", run.config.select
    assert select
    if kind == "megatron":
        tokenizer = load_tokenizer(run.settings.models["select.tokenizer"].path)
        return MegatronWriter(stem, tokenizer, tokenizer.end_of_text(select.end_token))
    if kind == "jsonl":
        return JsonlWriter(stem)
    return ParquetWriter(stem, clusters_of(run), PLAN.results(run)[VALIDATION].optional_columns)
