"""One small record per document, on which selection works without the text."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic_core import from_json

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.parallel import batched
from kletter_hpc.stages.documents import output_lines, shard_scores
from kletter_hpc.stages.prepare.shards import read_index, read_shard_manifests
from kletter_hpc.stages.quality.records import score_tasks
from kletter_hpc.stages.release.records import tally_tasks
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, read_lines, seal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import planned
from kletter_hpc.text.tokens import load_counter

# A document's key depends on its origin and the seed alone, so a sample does not depend on the sharding.
TALLY = np.dtype(
    [("cluster", "i4"), ("tokens", "i4"), ("score", "f8"), ("key", "u8"), ("text", "u8"), ("source", "u8")]
)
Tally = NDArray[Any]


def clusters_of(run: RunFolder) -> list[str]:
    index = read_index(run.corpus)
    assert index
    return sorted({stratum.cluster for stratum in index.strata})


def read_tally(run: RunFolder, task: str) -> Tally:
    return np.load(Manifest.read(run.manifest("tally", task)).file(run, "tally.npy"))


def tally_shard(attempt: Attempt) -> None:
    run = attempt.run
    shard = planned({task: shard for shard, task in tally_tasks(run).items()}, attempt)
    attempt.beat.units = read_shard_manifests(run)[shard].translated
    tally = np.fromiter(_rows(attempt, shard), TALLY, attempt.beat.units)
    attempt.folder.mkdir(parents=True)
    np.save(attempt.folder / "tally.npy", tally)
    commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, attempt.folder / "tally.npy")]))


def _rows(attempt: Attempt, shard: str) -> Iterator[tuple[int, int, float, int, int, int]]:
    run, select, models = attempt.run, attempt.run.config.select, attempt.run.frozen.models
    assert select
    numbers = {cluster: number for number, cluster in enumerate(clusters_of(run))}
    trainer = models["select.tokenizer"]
    counter = load_counter(trainer.path) if trainer.digest != run.frozen.corpus_tokenizer.digest else None
    signals = map(orjson.loads, read_lines(read_shard_manifests(run)[shard].file(run, "signals.zst")))
    scores = iter(shard_scores(run, score_tasks(run)[shard] if run.config.quality else None) or repeat(np.nan))
    for records in batched(map(from_json, output_lines(run, "translated", shard)), lambda r: len(r["text"]), 1 << 20):
        attempt.check_stop()
        counts = counter.count_each([r["text"] for r in records]) if counter else [r["token_count"] for r in records]
        for record, tokens in zip(records, counts, strict=True):
            cluster, _, source = next(signals)
            key = hash64(select.seed, record["origin"]["file"], record["origin"]["row"])
            yield numbers[cluster], tokens, next(scores), key, hash64(select.seed, record["text"].strip()), source
        attempt.beat.units_done += len(records)
