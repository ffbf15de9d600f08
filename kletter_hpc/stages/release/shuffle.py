"""A shuffle across the whole corpus: each shard deals its documents out to the files, and each file sorts its own."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import BinaryIO

import msgspec
import numpy as np

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.zstd import compress_frame, decompress_frame
from kletter_hpc.config.release import VALIDATION
from kletter_hpc.stages.documents import source_reader
from kletter_hpc.stages.quality.stages import TEACHER_COLUMNS
from kletter_hpc.stages.release.plan import members
from kletter_hpc.stages.release.records import SplitRecord
from kletter_hpc.stages.release.stages import PLAN, SHUFFLE, TALLY, output_files, read_plan
from kletter_hpc.stages.release.tally import read_tally
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import TRANSLATED, Translated, encode
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal

_BUFFER_BYTES = 128 << 20
ORDER_BYTES = 16
"""The length of the sort key, in hex digits, with which each dealt line begins."""


def shuffle_shard(run: RunFolder, attempt: Attempt) -> None:
    """Deal a shard's selected documents out to the splits' files, and commit them grouped by file."""
    select, shard = run.config.select, SHUFFLE.label(run, attempt.task)
    columns, recipe_name = PLAN.all_results(run)[VALIDATION].optional_columns, recipe_namer(run)
    plan, tally = read_plan(run), read_tally(run, TALLY.result(run, shard))
    assert plan and select
    first_files = {name: place for place, (name, number) in enumerate(output_files(run).values()) if number == 0}
    masks = np.array([members(tally, plan, name) for name in first_files], bool).reshape(len(first_files), len(tally)).T
    source_of = source_reader(run, shard) if select.source else None
    manifest = shard_stage(run).result(run, shard)
    lines = zip(manifest.lines(run, TRANSLATED), range(len(tally)), strict=True)
    decode_line = msgspec.json.Decoder(Translated).decode
    buffers: dict[int, list[bytes]] = defaultdict(list)
    frames: list[tuple[int, int, int]] = []
    attempt.folder.mkdir(parents=True)
    attempt.beat.units, size = len(tally), 0
    with (attempt.folder / "dealt.zst").open("xb") as output:
        for line, number in compress(lines, np.sum(masks, 1).tolist()):
            record, row = decode_line(line), tally[number]
            copied = record.id, record.text, record.metadata, record.cluster_id, record.origin
            source = source_of(record.origin) if source_of else msgspec.UNSET
            order = hash64("order", row["key"])
            document = SplitRecord(*copied, int(row["tokens"]), float(row["score"]), source=source)
            record.recipe = recipe_name(record.recipe, record.model or manifest.default_model)
            for column in (column for column in columns if column not in TEACHER_COLUMNS):
                setattr(document, column, getattr(record, column))
            if run.config.teacher_scores_all:
                document.proxy_score, document.teacher_score, document.teacher_worst = row[
                    ["proxy", "score", "worst"]
                ].item()
            dealt = b"%016x" % order + encode(document)
            for name in compress(first_files, masks[number]):
                buffers[first_files[name] + (order * plan.splits[name].files >> 64)].append(dealt)
            attempt.beat.units_done, size = number, size + len(dealt)
            attempt.check_stop()
            if size > _BUFFER_BYTES:
                _flush(buffers, output, frames)
                size = 0
        _flush(buffers, output, frames)
    np.save(attempt.folder / "frames.npy", np.array(sorted(frames), np.int64).reshape(-1, 3).T.copy())
    stored = [seal(run, attempt.folder / name) for name in ("dealt.zst", "frames.npy")]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))


def _flush(buffers: dict[int, list[bytes]], output: BinaryIO, frames: list[tuple[int, int, int]]) -> None:
    while buffers:
        place, lines = buffers.popitem()
        frames.append((place, output.tell(), output.write(compress_frame(b"".join(lines)))))


def collect(run: RunFolder, place: int) -> Iterator[bytes]:
    """Yield the lines that the shards have dealt to one file. `place` is its index in `output_files`."""
    for manifest in SHUFFLE.all_results(run).values():
        frames, path = np.load(str(manifest.file(run, "frames.npy")), mmap_mode="r"), manifest.file(run, "dealt.zst")
        first, end = np.searchsorted(frames[0], [place, place + 1])
        with path.open("rb", buffering=1 << 16) as file:
            for offset, length in frames[1:, first:end].T.tolist():
                file.seek(offset)
                yield from decompress_frame(file.read(length), path).splitlines()
