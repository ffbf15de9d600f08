"""Reading the rows of one input file, and telling a file of the wrong kind from one with some bad rows."""

import re
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import UNWANTED, Row, RowParser

# A file without usable text is refused after _MOST_UNUSABLE_ROWS, or at its end if it has at least _FEW_ROWS.
_FEW_ROWS, _MOST_UNUSABLE_ROWS = 10, 1000
# These patterns recognise a wrong file by its first row, in which bytes that are not UTF-8 are escaped.
_OTHER_KINDS = {
    r"\[\s*(?:\{|$)": "it is one JSON array",
    r"\{\s*$": "it is JSON over several lines",
    r"\\xff\\xfe|\\xfe\\xff|[^\x00]\x00.\x00": "it is in UTF-16",
    r"\x00": "it begins with zero bytes, as an unfinished download does",
    r"\{[^\r]*\}\r\s*\{": "its lines end in CR alone",
    r"version https://git-lfs": "it is a Git LFS pointer; `git lfs pull` fetches the data",
    r"\x1f\\x8b|\(\\xb5/\\xfd|BZh\d|\\xfd7zXZ|PAR1|PK\x03": "its suffix does not match its actual format",
}


def other_kind(first: Row) -> str | None:
    """Return why a file that begins with this row is not JSON Lines, or None if the row shows no known cause."""
    if first.reason not in ("malformed_json", "invalid_utf8", "not_an_object", "too_large"):
        return None
    return next((cause for start, cause in _OTHER_KINDS.items() if re.match(start, first.text[:1_000_000])), None)


def read_rows(reader: FileReader, parser: RowParser) -> Iterator[Row]:
    """Yield the parsed rows of a file, including bad ones. Raise an error if the file as a whole is unusable."""
    rows = usable = 0
    for rows, fields in enumerate(reader, 1):
        row = parser.parse(rows - 1, fields)
        usable += row.reason in (None, UNWANTED)
        if rows == 1:
            first, kind = row, other_kind(row)
        if rows == _MOST_UNUSABLE_ROWS and not usable:
            raise _wrong_file(reader.path, rows, kind, row)
        yield row
    # The last object of an array can pass for a row.
    if rows and (
        (kind and usable <= (rows > 2)) or (not usable and rows >= _FEW_ROWS and first.reason != "empty_text")
    ):
        raise _wrong_file(reader.path, rows, kind, first)


def _wrong_file(path: Path, rows: int, kind: str | None, example: Row) -> KletterError:
    remedy = "repair the file, or leave it out of input.paths"
    if kind:
        return KletterError(f"{path} is not one JSON object per line in UTF-8: {kind}; {remedy}")
    if example.reason == "missing_text":
        remedy = f"add the name of its text field to input.text_field, which takes a list; or {remedy}"
    return KletterError(
        f"none of the first {rows} rows of {path} can be used ({example.reason}: {example.detail}); {remedy}"
    )
