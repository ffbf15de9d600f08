"""The tally stage. A tally is an array with one small row for each translated document of a shard.

A row holds the document's cluster, tokens, score, random key, and the hashes of its text and source. Splits are planned
from the tallies alone, without reading any text. If the score is the teacher's, a row also has the proxy's and that of
the worst window.
"""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
from numpy.lib.recfunctions import append_fields
from numpy.typing import NDArray

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.parallel import batched
from kletter_hpc.stages.prepare.shards import read_index
from kletter_hpc.stages.quality.stages import SCORE, read_scores
from kletter_hpc.stages.release.stages import TALLY
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.records import ShardManifest
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.text.tokens import load_counter

# A document's key depends on its origin and the seed alone, so a sample does not depend on the sharding.
TALLY_ROW = np.dtype(
    [("cluster", "i4"), ("tokens", "i4"), ("score", "f8"), ("key", "u8"), ("text", "u8"), ("source", "u8")]
)
Tally = NDArray[Any]
LEFT_OUT = -1
"""The cluster of a document that may be in no split."""


def clusters_of(run: RunFolder) -> list[str]:
    """Return the corpus's clusters in the order in which tallies number them."""
    return list(dict.fromkeys(stratum.cluster for stratum in read_index(run.corpus).strata))


def text_hash(seed: int, text: str) -> int:
    return hash64(seed, text.strip())


def read_tally(run: RunFolder, manifest: Manifest) -> Tally:
    return np.load(manifest.file(run, "tally.npy"))


def tally_shard(run: RunFolder, attempt: Attempt) -> None:
    shard = TALLY.label(run, attempt.task)
    translated = shard_stage(run).result(run, shard)
    attempt.beat.units = translated.translated
    tally = np.fromiter(_rows(run, attempt, shard, translated), TALLY_ROW, translated.translated)
    if run.config.teacher_scores_all:
        columns = [read_scores(run, SCORE.result(run, shard), name) for name in ("proxy_score", "teacher_worst")]
        tally = append_fields(tally, ["proxy", "worst"], list(map(np.array, columns)), usemask=False)
    attempt.folder.mkdir(parents=True)
    np.save(attempt.folder / "tally.npy", tally)
    commit(attempt, Manifest(attempt=attempt.id, files=[seal(run, attempt.folder / "tally.npy")]))


def _rows(run: RunFolder, attempt: Attempt, shard: str, translated: ShardManifest) -> Iterator[tuple[float, ...]]:
    select, tokenizer = run.config.select, run.settings.models["select.tokenizer"]
    assert select
    numbers = {cluster: number for number, cluster in enumerate(clusters_of(run))}
    counter = load_counter(tokenizer.path) if tokenizer.digest != run.settings.corpus_tokenizer.digest else None
    signals, excluded = translated.read_signals(run), set(select.exclude_warnings)
    scores = iter(read_scores(run, SCORE.result(run, shard)) if run.config.quality else repeat(np.nan))
    for records in batched(translated.read_translated(run), lambda record: len(record.text), 1 << 20):
        attempt.check_stop()
        counts = counter.count_each([r.text for r in records]) if counter else [r.token_count for r in records]
        for record, tokens, source, score in zip(records, counts, signals, scores, strict=False):
            key, text = (
                hash64(select.seed, record.origin.file, record.origin.row),
                text_hash(select.seed, record.text),
            )
            is_unchanged = hash64(record.text.strip()) == source.source_hash
            is_left_out = (is_unchanged and not select.keep_unchanged) or not excluded.isdisjoint(record.warnings)
            yield LEFT_OUT if is_left_out else numbers[source.cluster], tokens, score, key, text, source.source_hash
        attempt.beat.units_done += len(records)
