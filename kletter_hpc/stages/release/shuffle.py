"""A shuffle across the whole corpus: each shard deals its documents out to the files, and each file sorts its own."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import BinaryIO

import numpy as np
import zstandard
from pydantic_core import from_json, to_json

from kletter_hpc.common.errors import damaged
from kletter_hpc.common.hashing import hash64
from kletter_hpc.stages.documents import output_lines, source_reader
from kletter_hpc.stages.release.plan import members
from kletter_hpc.stages.release.records import output_files, read_plan, shuffle_tasks, tally_tasks
from kletter_hpc.stages.release.tally import read_tally
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import planned

_BUFFER_BYTES = 128 << 20
ORDER_BYTES = 16
"""Each dealt line begins with its place in the order, in hex."""


def deal_shard(attempt: Attempt) -> None:
    run, select = attempt.run, attempt.run.config.select
    shard = planned({task: shard for shard, task in shuffle_tasks(run).items()}, attempt)
    plan, tally = read_plan(run), read_tally(run, tally_tasks(run)[shard])
    assert plan and select
    firsts = {name: place for place, (name, number) in enumerate(output_files(plan)) if number == 0}
    masks = np.array([members(tally, plan, name) for name in firsts], bool).reshape(len(firsts), len(tally)).T
    source_of = source_reader(run, shard) if select.source else None
    hands: dict[int, list[bytes]] = defaultdict(list)
    frames: list[tuple[int, int, int]] = []
    attempt.folder.mkdir(parents=True)
    attempt.beat.units, size = len(tally), 0
    with (attempt.folder / "dealt.zst").open("xb") as output:
        for number, line in compress(enumerate(output_lines(run, "translated", shard)), np.sum(masks, 1).tolist()):
            record, own = from_json(line), tally[number]
            kept = {key: record[key] for key in ("id", "text", "metadata", "cluster_id", "origin")}
            kept |= {"token_count": int(own["tokens"]), "proxy_score": float(own["score"])}
            order = hash64("order", own["key"])
            dealt = b"%016x%b\n" % (
                order,
                to_json(kept | ({"source": source_of(record)} if source_of else {}), inf_nan_mode="null"),
            )
            for name in compress(firsts, masks[number]):
                hands[firsts[name] + (order * plan.splits[name].files >> 64)].append(dealt)
            attempt.beat.units_done, size = number, size + len(dealt)
            attempt.check_stop()
            if size > _BUFFER_BYTES:
                size = _put_down(hands, output, frames)
        _put_down(hands, output, frames)
    np.save(attempt.folder / "frames.npy", np.array(sorted(frames), np.int64).reshape(-1, 3).T.copy())
    stored = [seal(run, attempt.folder / name) for name in ("dealt.zst", "frames.npy")]
    commit(attempt, Manifest(attempt=attempt.id, files=stored))


def _put_down(hands: dict[int, list[bytes]], output: BinaryIO, frames: list[tuple[int, int, int]]) -> int:
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    while hands:
        place, lines = hands.popitem()
        frames.append((place, output.tell(), output.write(compressor.compress(b"".join(lines)))))
    return 0


def collect(run: RunFolder, place: int) -> Iterator[bytes]:
    """The lines that the shards have dealt to one file."""
    for task in shuffle_tasks(run).values():
        manifest = Manifest.read(run.manifest("shuffle", task))
        frames, path = np.load(manifest.file(run, "frames.npy"), mmap_mode="r"), manifest.file(run, "dealt.zst")
        first, end = np.searchsorted(frames[0], [place, place + 1])
        with path.open("rb", buffering=1 << 16) as file:
            for offset, length in frames[1:, first:end].T.tolist():
                file.seek(offset)
                try:
                    yield from zstandard.decompress(file.read(length)).splitlines()
                except zstandard.ZstdError as error:
                    raise damaged(path) from error
