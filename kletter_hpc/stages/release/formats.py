"""Writing records in the formats that trainers read."""

import contextlib
import json
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.zstd import create_zstd, read_lines
from kletter_hpc.stages.release.records import SplitRecord
from kletter_hpc.stages.translate.records import as_text, decode, encode
from kletter_hpc.text.megatron import TokenWriter, read_tokens

Records = list[SplitRecord]

_OPTIONAL_COLUMNS = {
    "warnings": pa.list_(pa.string()),
    "untranslated": pa.list_(pa.list_(pa.int64())),
    "recipe": pa.string(),
    "copies": pa.int64(),
    "teacher_score": pa.float64(),
    "teacher_worst": pa.float64(),
}


class Writer(Protocol):
    paths: list[Path]

    def write(self, records: Records) -> None: ...

    def close(self) -> None: ...


class JsonlWriter:
    def __init__(self, stem: Path) -> None:
        self.paths = [Path(f"{stem}.jsonl.zst")]
        self._file = create_zstd(self.paths[0])

    def write(self, records: Records) -> None:
        self._file.write(b"".join(map(encode, records)))

    def close(self) -> None:
        self._file.close()


class ParquetWriter:
    """A writer of Parquet. Ids and metadata are stored as text, so that all files have the same columns."""

    def __init__(self, stem: Path, clusters: list[str], optional_columns: list[str]) -> None:
        self._optional = optional_columns
        self.paths = [Path(f"{stem}.parquet")]
        self._numbered = all(
            value is None or (type(value) is int and abs(value) < 2**63) for value in map(json.loads, clusters)
        )
        columns = {
            "id": pa.string(),
            "text": pa.string(),
            "cluster_id": pa.int64() if self._numbered else pa.string(),
            "proxy_score": pa.float64(),
            "token_count": pa.int64(),
            "origin": pa.struct({"file": pa.string(), "row": pa.int64()}),
            "metadata": pa.string(),
        }
        columns |= {name: _OPTIONAL_COLUMNS[name] for name in optional_columns}
        self._file = pq.ParquetWriter(self.paths[0], pa.schema(columns), compression="zstd")

    def write(self, records: Records) -> None:
        clusters = [bytes(record.cluster_id).decode() for record in records]
        as_cluster = int if self._numbered else as_text
        columns = [
            [as_text(record.id) for record in records],
            [record.text for record in records],
            [None if cluster == "null" else as_cluster(cluster) for cluster in clusters],
            [record.proxy_score for record in records],
            [record.token_count for record in records],
            [{"file": record.origin.file, "row": record.origin.row} for record in records],
            [as_text(record.metadata) for record in records],
            *([getattr(record, name) for record in records] for name in self._optional),
        ]
        self._file.write_table(pa.table(columns, self._file.schema))

    def close(self) -> None:
        self._file.close()


class MegatronWriter(TokenWriter):
    def write(self, records: Records) -> None:
        self.write_texts([record.text for record in records])


def count_rows(path: Path) -> int | None:
    """Return the number of documents in a file of a split, or None for an index, whose token file counts them."""
    if path.suffix == ".parquet":
        return pq.read_metadata(path).num_rows
    if path.suffix == ".bin":
        return len(read_tokens(path)[1])
    return sum(1 for _ in read_lines(path)) if path.suffix == ".zst" else None


def read_texts(path: Path) -> list[str]:
    """Return the texts in a file of a split. Token files and damaged files give none."""
    with contextlib.suppress(KletterError, ValueError):
        if path.suffix == ".parquet":
            return pq.read_table(path, columns=["text"])[0].to_pylist()
        if path.name.endswith(".jsonl.zst"):
            return [record.text for record in decode(SplitRecord, read_lines(path))]
    return []
