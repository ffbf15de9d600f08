"""The select stage proper: one task writes one file of a split, in every format."""

from contextlib import ExitStack, closing

from pydantic_core import from_json

from kletter_hpc.common.parallel import batched
from kletter_hpc.config.release import SOURCE_SUFFIX
from kletter_hpc.stages.release.formats import JsonlWriter, MegatronWriter, ParquetWriter, Writer
from kletter_hpc.stages.release.records import Plan, output_files, read_plan, select_tasks
from kletter_hpc.stages.release.shuffle import ORDER_BYTES, collect
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.stage import planned
from kletter_hpc.text.tokens import load_counter, load_tokenizer

_BATCH_BYTES = 4 << 20


def write_file(attempt: Attempt) -> None:
    run, select = attempt.run, attempt.run.config.select
    place, plan = planned(select_tasks(run), attempt), read_plan(run)
    assert plan and select
    split, number = output_files(plan)[place]
    lines = sorted(collect(run, place))
    attempt.beat.units = len(lines)
    names = [split, *[split + SOURCE_SUFFIX] * select.source] if lines else []
    with ExitStack() as stack:
        writers = [
            [stack.enter_context(closing(_writer(attempt, plan, kind, name, number))) for kind in set(select.formats)]
            for name in names
        ]
        for batch in batched(lines, len, _BATCH_BYTES):
            attempt.check_stop()
            sides = [[from_json(line[ORDER_BYTES:]) for line in batch]]
            if select.source:
                texts = [record.pop("source") for record in sides[0]]
                counts = load_counter(run.frozen.models["select.tokenizer"].path).count_each(texts)
                sides.append(
                    [
                        r | {"text": text, "token_count": count}
                        for r, text, count in zip(sides[0], texts, counts, strict=True)
                    ]
                )
            for records, own in zip(sides, writers, strict=True):
                for writer in own:
                    writer.write(records)
            attempt.beat.units_done += len(batch)
    paths = [path for own in writers for writer in own for path in writer.paths]
    commit(
        attempt,
        Manifest(
            attempt=attempt.id, files=[seal(run, path, f"splits/{path.name.replace('+', '/')}") for path in paths]
        ),
    )


def _writer(attempt: Attempt, plan: Plan, kind: str, name: str, number: int) -> Writer:
    attempt.folder.mkdir(parents=True, exist_ok=True)
    stem, select = attempt.folder / f"{kind}+{name}+{number:05d}", attempt.run.config.select
    assert select
    if kind == "megatron":
        tokenizer = load_tokenizer(attempt.run.frozen.models["select.tokenizer"].path)
        return MegatronWriter(stem, tokenizer, tokenizer.end_of_text(select.end_token))
    return JsonlWriter(stem) if kind == "jsonl" else ParquetWriter(stem, list(plan.source_tokens))
