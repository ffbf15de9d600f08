"""Streaming the rows of a Parquet file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_BATCH_ROWS, _BATCH_BYTES = 128, 8 << 20


def read_batches(path: Path) -> Iterator[tuple[float, pa.RecordBatch]]:
    """Yield batches of rows, each with the share of the file read so far."""
    # Spark's timestamps reach the year 9999, which does not fit in nanoseconds.
    options = {"page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}
    with pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, **options) as file:
        done = 0
        for batch in _batches(file):
            done += len(batch)
            yield done / file.metadata.num_rows, batch


def rows_at(batch: pa.RecordBatch, places: list[int]) -> list[dict[str, Any] | Exception]:
    """Return the rows at these places in a batch. An undecodable row is given as its error."""
    if len(places) == len(batch):
        return _rows(batch)
    return _rows(pa.concat_batches([batch.slice(place, 1) for place in places])) if places else []


def _batches(file: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    for number in range(file.num_row_groups):
        group = file.metadata.row_group(number)
        rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        yield from file.iter_batches(max(1, min(rows, _BATCH_ROWS)), [number], use_threads=False)


def _rows(batch: pa.RecordBatch) -> list[dict[str, Any] | Exception]:
    try:
        columns = [_without_nanoseconds(column) for column in batch.columns]
        return pa.RecordBatch.from_arrays(columns, batch.schema.names).to_pylist()
    except (ValueError, OverflowError) as error:
        return [error] if len(batch) == 1 else [row for i in range(len(batch)) for row in _rows(batch.slice(i, 1))]


def _without_nanoseconds(column: pa.Array) -> pa.Array:
    """Return the column with its times in microseconds, Python's finest unit, or as text if that would lose digits."""
    if (coarse := _retyped(column.type, as_text=False)) == column.type:
        return column
    try:
        return column.cast(coarse)
    except pa.ArrowInvalid:
        return column.cast(_retyped(column.type, as_text=True))


def _retyped(kind: pa.DataType, as_text: bool) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_retyped(field.type, as_text)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(kind.key_field, kind.item_field.with_type(_retyped(kind.item_type, as_text)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return make(kind.value_field.with_type(_retyped(kind.value_type, as_text)))
    if getattr(kind, "unit", None) != "ns":
        return kind
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
