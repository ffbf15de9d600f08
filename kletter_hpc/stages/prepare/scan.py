"""The scan stage, which reads a file group and stores a key for each row that meets `input.where`."""

import hashlib
import struct
from collections.abc import Iterator

import numpy as np

from kletter_hpc.common.parallel import batched
from kletter_hpc.inputs.rows import UNWANTED, Row
from kletter_hpc.stages.prepare.keys import KEY, Keys, first_copies, sorted_keys, text_digest, write_keys
from kletter_hpc.stages.prepare.reading import GroupReader
from kletter_hpc.stages.prepare.records import KEYS, Amount, Scan
from kletter_hpc.stages.prepare.stages import SCAN, instalment_of, scan_tasks
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal
from kletter_hpc.text.tokens import load_counter

_BATCH_CHARACTERS, _ROW_OVERHEAD = 1 << 20, 400
_PACKED_KEY = struct.Struct("<16sqq8sdII")


def scan(run: RunFolder, attempt: Attempt) -> None:
    """Commit a group's keys. For a deduplication they are sorted by hash, and otherwise they stay in row order."""
    instalment = instalment_of(run, SCAN.label(run, attempt.task), scan_tasks)
    assert instalment.choice
    reader = GroupReader(run, attempt, scan_tasks(run, instalment)[attempt.task], for_scan=True)
    maker = KeyMaker(run.settings, instalment.choice.deduplicate)
    blocks = maker.keys(reader.rows())
    attempt.folder.mkdir(parents=True)
    if instalment.choice.deduplicate:
        blocks = sorted_keys(blocks, "hash", first_copies, attempt.folder)
    write_keys(attempt.folder / KEYS, blocks)
    manifest = Scan(
        attempt=attempt.id,
        files=[seal(run, attempt.folder / KEYS)],
        input=maker.input,
        matching=maker.matching,
        inputs=reader.inputs,
        field_uses=reader.criteria.uses,
    )
    commit(attempt, manifest)


class KeyMaker:
    """Turns rows into keys, and counts them."""

    def __init__(self, settings: RunSettings, deduplicate: bool) -> None:
        self.input, self.matching = Amount(), Amount()
        self._seed, self._deduplicate = b"%d " % settings.config.input.seed, deduplicate
        # Counting tokens costs more than all the rest, and only a token budget needs it this early.
        self._counter = load_counter(settings.corpus_tokenizer.path) if settings.ranking.counts_tokens else None

    def keys(self, rows: Iterator[tuple[Row, float]]) -> Iterator[Keys]:
        """Yield the keys of the rows that are not unwanted, in blocks. Each row comes with its rank."""
        for batch in batched(rows, lambda each: len(each[0].text) + _ROW_OVERHEAD, _BATCH_CHARACTERS):
            numbered = [
                (n, row, rank) for n, (row, rank) in enumerate(batch, self.input.rows) if row.reason != UNWANTED
            ]
            texts = ["" if row.reason else row.text for _, row, _ in numbered]
            tokens = self._counter.count_each(texts) if self._counter else [0] * len(texts)
            self.input.add(len(batch), sum(len(row.text) for row, _ in batch if row.reason in (None, UNWANTED)))
            self.matching.add(len(texts), sum(map(len, texts)))
            packed = bytearray()
            for (number, row, rank), text, count in zip(numbered, texts, tokens, strict=True):
                # A bad row is no copy of another, so that each is rejected with its own reason.
                digest = text_digest(text or f"\0{row.file}\0{row.row}")
                packed += _PACKED_KEY.pack(digest, number, 1, self._chance(row, digest), rank, len(text), count)
            yield np.frombuffer(packed, KEY)

    def _chance(self, row: Row, digest: bytes) -> bytes:
        """Return eight random bytes that follow from the document itself, and not from where it is filed.

        Equal texts with different ids are drawn apart, unless only one of them is going to be translated.
        """
        has_own_id = not self._deduplicate and not row.has_default_id
        return hashlib.blake2s(self._seed + digest + (row.id.encode() if has_own_id else b""), digest_size=8).digest()
