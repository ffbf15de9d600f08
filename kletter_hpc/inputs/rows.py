"""Picking the text, id, cluster and metadata out of a source row."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydantic_core import PydanticSerializationError, from_json, to_json

from kletter_hpc.config.schema import InputConfig
from kletter_hpc.inputs.readers import EXCERPT, BadRow, too_large
from kletter_hpc.text.tokens import Tokenizer

# These are the fields of NVIDIA's ClimbMix. Other lists of integers are decoded only when text_field names them.
_CLIMBMIX = {"tokens", "token_count", "cluster_id"}

UNWANTED = "unwanted"
"""The reason of a row that does not meet `input.where`. It is skipped, and never stored."""

Location = tuple[dict[str, Any], str]


@dataclass(slots=True)
class Row:
    """One input document. Its id, cluster and metadata are JSON text, which later stages copy and never parse."""

    file: str
    row: int
    text: str
    id: str
    cluster: str = "null"
    metadata: str = "{}"
    tokens: int = 0
    reason: str | None = None
    """Why the row cannot be translated, or None if it can."""
    detail: str | None = None
    """An explanation of `reason`. In a redo, a row without a reason has here why the earlier run rejected it."""
    kept: list[tuple[int, int, str, list[str]]] | None = None
    """In a redo, the passages that passed in the earlier run: the start, end, translation and warnings of each."""
    position: int = 0
    """The row's index: within its part when it is stored, and within its shard once it is read back."""
    copies: int | None = None
    """The number of input rows with this text, if the run deduplicates."""

    @property
    def has_default_id(self) -> bool:
        """Return whether the source gave no id, so that the row has the id `<file>/<row>`."""
        return self.id.endswith(f'/{self.row}"') and self.id == _json(f"{self.file}/{self.row}")


def locate(fields: dict[str, Any], name: str) -> Location | None:
    """Return the object that holds a field and its key there, or None.

    Dots in `name` lead into nested objects, but a key may also contain dots itself.
    """
    if name in fields:
        return fields, name
    for key, value in fields.items() if "." in name else ():
        nested = isinstance(value, dict) and name.startswith(f"{key}.")
        if nested and (found := locate(value, name[len(key) + 1 :])):
            return found
    return None


def field_names(fields: dict[str, Any]) -> Iterator[str]:
    """Yield the names of a row's fields, with dotted names for those that are nested one level deep."""
    for key, value in fields.items():
        yield from (f"{key}.{inner}" for inner in value) if isinstance(value, dict) and value else (key,)


class RowParser:
    """Turns the raw rows of one file into Rows."""

    def __init__(
        self,
        config: InputConfig,
        path: Path,
        name: str,
        detokenizer: Callable[[], Tokenizer],
        needs_only_text: bool = False,
    ) -> None:
        """Set up the parser. With `needs_only_text`, good rows get neither their cluster nor their metadata."""
        self._needs_only_text = needs_only_text
        self._config, self._name, self._detokenizer = config, name, detokenizer
        self._text_fields = [config.text_field] if isinstance(config.text_field, str) else config.text_field
        self.folder_cluster = folder_value(path.parent.parts, config.cluster_field)
        self._default_cluster = _json(self.folder_cluster)

    def parse(self, number: int, fields: dict[str, Any] | BadRow) -> Row:
        row = Row(self._name, number, "", "", self._default_cluster)
        text = fields if isinstance(fields, BadRow) else self._fill(row, fields)
        row.id = row.id or _json(f"{self._name}/{number}")
        if isinstance(text, BadRow):
            row.reason, row.detail, row.text = text
        else:
            row.text = text
        return row

    def _take_text(self, fields: dict[str, Any]) -> str | BadRow | None:
        """Remove the text from the fields, and return it or what is wrong with it. Return None if there is none."""
        where = None
        for name in self._text_fields:
            if (found := locate(fields, name)) and found[0][found[1]] is not None:
                where = found
                break
            where = where or found
        if where is None and self._config.text_field == "text" and fields.keys() == _CLIMBMIX:
            where = fields, "tokens"
        return self._text(where[0].pop(where[1]), where[1]) if where else None

    def _take_id(self, fields: dict[str, Any]) -> str:
        """Remove the id from the fields and return it as JSON, or return an empty string if there is none."""
        if not (found := locate(fields, self._config.id_field)) or (id := _name(found)) is None:
            return ""
        fields.pop(self._config.id_field, None)  # A nested id stays, since the object around it is metadata.
        return _json(id)

    def _fill(self, row: Row, fields: dict[str, Any]) -> str | BadRow:
        """Set the row's cluster, id and metadata from `fields`, and return its text or what is wrong with it."""
        config, text = self._config, self._take_text(fields)
        if self._needs_only_text and isinstance(text, str):
            row.id = self._take_id(fields)
            return text
        if (found := locate(fields, config.cluster_field)) and (cluster := _name(found)) is not None:
            # pandas stores a column of integers as floats if a value is missing.
            row.cluster = _json(int(cluster) if isinstance(cluster, float) and cluster.is_integer() else cluster)
        row.id, row.metadata = self._take_id(fields), _json(fields)
        if len(row.metadata) > config.max_row_mb << 20:
            row.metadata, start = "{}", row.metadata[:EXCERPT]
            return too_large(start)
        if text is None:
            detail = f"no field {config.text_field!r}; the fields are {', '.join(field_names(fields))}"
            return BadRow("missing_text", _mended(detail[:EXCERPT]), row.metadata)
        return text

    def _text(self, value: object, field: str) -> str | BadRow:
        if isinstance(value, list) and set(map(type, value)) == {int}:
            if min(value) < 0 or max(value) >= self._detokenizer().size:
                return BadRow(
                    "bad_token_ids", f"the numbers are not token ids of {self._config.detokenizer}", _json(value)
                )
            value = self._detokenizer().decode(value, keep_control=False)
        elif isinstance(value, bytes) or (isinstance(value, str) and not _is_unicode(value)):
            try:
                value = (value if isinstance(value, bytes) else value.encode(errors="surrogatepass")).decode()
            except UnicodeDecodeError as error:
                cause = str(error) if isinstance(value, bytes) else "the text has half a character (a lone surrogate)"
                return BadRow("invalid_utf8", cause, error.object.decode(errors="backslashreplace"))
        if not isinstance(value, str):
            return BadRow("missing_text", f"the field '{field}' holds no text", _json(value))
        if len(value) > self._config.max_row_mb << 20:
            return too_large(value[:EXCERPT])
        return value if value and not value.isspace() else BadRow("empty_text", f"the field '{field}' is blank", value)


def _is_unicode(text: str) -> bool:
    """Return whether the text is free of lone surrogates."""
    try:
        return text.isascii() or bool(text.encode("utf-16"))  # This is quicker than encoding it as UTF-8.
    except UnicodeEncodeError:
        return False


def _name(where: Location) -> object:
    """Return the id or the cluster at a location, or None for NaN, which tables use for a missing value."""
    value = where[0][where[1]]
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return text if (text := value.decode()).isprintable() else value
    return None if value != value else value


def _json(value: object) -> str:
    # NaN and lone surrogates become null and U+FFFD, or strict readers would drop the whole record.
    try:
        return to_json(value, inf_nan_mode="null", bytes_mode="base64", serialize_unknown=True).decode()
    except PydanticSerializationError:
        return _json(json.loads(_mended(json.dumps(value, ensure_ascii=False))))


def plain(row: dict[str, Any]) -> dict[str, Any]:
    """Return the row with only JSON's types in it, as the metadata of a corpus would have."""

    def convert(value: object) -> object:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return float(value) if isinstance(value, Decimal) else value

    return from_json(_json({key: convert(value) for key, value in row.items()}))


def _mended(text: str) -> str:
    """Return the text with U+FFFD in place of each lone surrogate."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def folder_value(folders: Iterable[str], field: str) -> int | str | None:
    """Return the value that a Hive-style folder name such as `field=3` gives to a field, or None."""
    values = [unquote(folder[len(field) + 1 :]) for folder in folders if folder.startswith(f"{field}=")]
    if not values or values[-1] == "__HIVE_DEFAULT_PARTITION__":
        return None
    return int(values[-1]) if re.fullmatch(r"-?[0-9]+", values[-1]) else values[-1]
