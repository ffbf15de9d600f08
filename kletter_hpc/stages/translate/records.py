"""The files of a translated shard: their records, and reading them through the shard's manifest."""

from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw, Struct
from pydantic import BaseModel, Field

from kletter_hpc.common.zstd import read_lines
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.parts import Stratum
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.record import Record

TRANSLATED, REJECTED, SIGNALS, CANDIDATES = "translated.zst", "rejected.zst", "signals.zst", "candidates.zst"
Chunks = list[tuple[int, int, int, int]]
"""Each chunk's start and end in the source, and then in the translation."""


class Origin(Struct, frozen=True):
    """The input file and the row in it that a document came from."""

    file: str
    row: int


class Translated(Struct):
    """A line of translated/. Id, metadata and cluster stay the JSON text that the source had."""

    id: Raw
    text: str
    metadata: Raw
    cluster_id: Raw
    bucket: str
    token_count: int
    source_token_count: int
    origin: Origin
    passed_through: bool
    chunks: Chunks
    warnings: list[str]
    model: str = ""
    untranslated: list[tuple[int, int]] = []
    """The spans of `text` that stand in the source language, because no try at them passed."""
    recipe: str = ""
    copies: int | None = None
    """The number of input rows with this text, if the run deduplicates."""


class Kept(Struct):
    """A passage of a rejected document that passed: its span in the source, and its translation."""

    start: int
    end: int
    text: str
    warnings: list[str]


class Rejected(Struct):
    """A line of rejected/."""

    id: Raw
    reason: str
    detail: str | None
    source: str
    last_attempt: str | None
    failed_span: tuple[int, int] | None
    """The start and end in `source` of a passage that failed, or None if the row could not be read."""
    metadata: Raw
    cluster_id: Raw
    bucket: str | None
    source_token_count: int
    origin: Origin
    kept: list[Kept] = []
    """The passages that passed, which a redo does not translate again."""
    recipe: str = ""
    copies: int | None = None


class Identified(Struct):
    """The part of either record that says which row it is. Reading just this is several times faster."""

    id: Raw
    origin: Origin


class Signals(Struct, array_like=True):
    """The facts about a translation and its source that later stages need, so that they never read the source."""

    cluster: str
    counts: list[int]
    source_hash: int


class Sampled(Struct):
    """A document that was set aside as a candidate for the pilot. Once it is in the pilot, it has a score."""

    draw: float
    rate: float
    """The probability that this document was sampled. Its weight in figures for the corpus is the inverse."""
    file: str
    row: int
    cluster: str
    bucket: str
    source: str
    text: str
    chunks: Chunks
    signals: list[int]
    score: float | None = None
    recipe: str = ""


class Draw(Struct):
    """The part of a sampled document that decides whether it is in a pilot."""

    draw: float


class RecipeCounts(BaseModel):
    translated: int = 0
    rejected: int = 0

    def add(self, other: RecipeCounts) -> None:
        self.translated += other.translated
        self.rejected += other.rejected


class ShardManifest(Manifest):
    translated: int
    rejected: dict[str, int]
    tokens: int
    """The tokens of the translations."""
    rejected_source_tokens: int
    retries: dict[str, int]
    """The failed tries at a chunk, by fault."""
    wasted_tokens: int
    """The tokens that those tries generated."""
    warnings: dict[str, int]
    models: dict[str, int]
    """The translated documents, by the model that made them."""
    recipes: dict[str, RecipeCounts] = Field(default={})
    """The documents by the recipe that made them. It is empty if the records name only their model."""
    default_model: str = ""
    """The model of records that name none."""
    splitters: list[str]
    """The libraries that found its sentences. There are two if its attempts ran on different kinds of node."""

    @property
    def version(self) -> str:
        """Return the checksum of the translations, which stays the same when the other files are rebuilt."""
        return file.sha256 if (file := self.stored(TRANSLATED)) else ""

    def lines(self, run: Folder, name: str) -> Iterator[bytes]:
        """Return the lines of one of its files. A shard has no file of translations, or of rejects, if it has none."""
        return read_lines(self.file(run, name)) if self.stored(name) else iter(())

    def read_translated(self, run: Folder) -> Iterator[Translated]:
        for record in decode(Translated, self.lines(run, TRANSLATED)):
            record.model = record.model or self.default_model
            yield record

    def read_rejected(self, run: Folder) -> Iterator[Rejected]:
        return decode(Rejected, self.lines(run, REJECTED))

    def read_signals(self, run: Folder) -> Iterator[Signals]:
        return decode(Signals, self.lines(run, SIGNALS))

    def read_statistics(self, run: Folder) -> ShardStatistics:
        return ShardStatistics.read(self.file(run, "statistics.json"))


class ShardStatistics(Record):
    """A shard's detailed counts, kept out of its manifest so that `status` stays fast. Histograms omit rejects."""

    strata: list[Stratum]
    source_tokens: dict[str, int]
    """The source tokens by cluster, rejected documents included."""
    events: dict[str, dict[str, dict[str, int]]]
    """The counts of `rejected`, `retries` and `warnings`, each by reason and then by cluster."""
    source_lengths: dict[int, int]
    lengths: dict[str, dict[int, int]]
    """Histograms of the translations' lengths in tokens, by the length bucket of their source."""
    ratios: dict[int, int]
    """A histogram of the ratio of a translation's characters to its source's."""
    terms: int = 0
    """The glossary's terms in the sources of translated documents, each counted once for a document."""
    followed_terms: int = 0


def decode[T](record_type: type[T], lines: Iterable[bytes]) -> Iterator[T]:
    return map(msgspec.json.Decoder(record_type).decode, lines)


def encode(record: Struct) -> bytes:
    return msgspec.json.encode(record) + b"\n"


def as_text(value: Raw | str) -> str:
    """Return an id or a cluster as text, for a column that must have one type."""
    json = value if isinstance(value, str) else bytes(value).decode()
    return msgspec.json.decode(json) if json.startswith('"') else json


def rejection(row: Row, bucket: str | None, reason: str, detail: str | None) -> Rejected:
    """Return the record that rejects this row."""
    return Rejected(
        id=Raw(row.id),
        reason=reason,
        detail=detail,
        source=row.text,
        last_attempt=None,
        failed_span=None,
        metadata=Raw(row.metadata),
        cluster_id=Raw(row.cluster),
        bucket=bucket,
        source_token_count=row.tokens,
        origin=Origin(row.file, row.row),
        copies=row.copies,
    )
