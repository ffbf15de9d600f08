"""Writing records in the formats that trainers read."""

import json
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic_core import to_json

from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.stages.documents import as_text
from kletter_hpc.text.megatron import TokenWriter

Records = list[dict[str, Any]]


class Writer(Protocol):
    paths: list[Path]

    def write(self, records: Records) -> None: ...

    def close(self) -> None: ...


class JsonlWriter:
    def __init__(self, stem: Path) -> None:
        self.paths = [Path(f"{stem}.jsonl.zst")]
        self._file = create_zstd(self.paths[0])

    def write(self, records: Records) -> None:
        self._file.write(b"".join(to_json(record) + b"\n" for record in records))

    def close(self) -> None:
        self._file.close()


class ParquetWriter:
    """Ids and metadata are text, since every file must have the same columns whatever its sources were."""

    def __init__(self, stem: Path, clusters: list[str]) -> None:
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
        self._file = pq.ParquetWriter(self.paths[0], pa.schema(columns), compression="zstd")

    def write(self, records: Records) -> None:
        rows = [record | {"id": as_text(record["id"]), "metadata": as_text(record["metadata"])} for record in records]
        for row in rows if not self._numbered else ():
            row["cluster_id"] = None if row["cluster_id"] is None else as_text(row["cluster_id"])
        self._file.write_table(pa.Table.from_pylist(rows, self._file.schema))

    def close(self) -> None:
        self._file.close()


class MegatronWriter(TokenWriter):
    def write(self, records: Records) -> None:
        self.write_texts([record["text"] for record in records])
