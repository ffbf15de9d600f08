"""Prepared rows. A part is a short run of consecutive rows, stored as one zstd frame per length tier.

A tier holds the rows of similar length. Tiers let a task start its longest documents first without holding its shard
in memory.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import orjson
from pydantic import BaseModel, Field

from kletter_hpc.common.zstd import compress_frame, decompress_frame
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.duplicates import CountedText
from kletter_hpc.store.commit import Manifest

BAD_ROWS = 0
"""The tier of rows that could not be read."""


class Part(BaseModel):
    rows: int
    tokens: int
    bad_rows: dict[str, int]
    frames: dict[int, tuple[int, int]]
    """The offset and length of each tier's frame in the file."""
    first_row: int | None = None
    """The number of its first row in the whole corpus. It is None if no row is skipped, since it then follows."""


class Stratum(BaseModel):
    """The size of one stratum, which is the set of documents that share a cluster and a length bucket."""

    cluster: str
    """The cluster's id, as JSON text."""
    bucket: str
    documents: int
    tokens: int


class FileRead(BaseModel):
    """An input file that a prepare task has read, with its number of rows and its checksum."""

    name: str
    rows: int
    sha256: str


class PrepareManifest(Manifest):
    inputs: list[FileRead]
    parts: list[Part]
    strata: list[Stratum]
    sampled_texts: list[CountedText] = Field(default=[])
    """The sample from which the duplicates' share is estimated."""


class Strata:
    """A counter of documents and tokens by stratum, that is, by cluster and length bucket."""

    def __init__(self) -> None:
        self.counts: defaultdict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0])

    def add(self, cluster: str, bucket: str, tokens: int, documents: int = 1) -> None:
        counts = self.counts[cluster, bucket]
        counts[0] += documents
        counts[1] += tokens

    def table(self) -> list[Stratum]:
        return [Stratum(cluster=c, bucket=b, documents=d, tokens=t) for (c, b), (d, t) in sorted(self.counts.items())]


def write_frame(file: BinaryIO, rows: Iterable[Row]) -> tuple[int, int]:
    """Append the rows as one zstd frame, and return its offset and length."""
    frame = compress_frame(orjson.dumps(list(rows)))
    return file.tell(), file.write(frame)


def read_frame(path: Path, frame: tuple[int, int]) -> list[Row]:
    with path.open("rb", buffering=1 << 16) as file:
        file.seek(frame[0])
        data = file.read(frame[1])
    return [Row(**fields) for fields in orjson.loads(decompress_frame(data, path))]
