"""Looking at the first rows of the input, so that a wrong field name fails at once and not after a full pass."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config.schema import InputConfig
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.files import other_kind
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import RowParser, field_names, locate
from kletter_hpc.text.tokens import Tokenizer

_PREVIEW_ROWS = 1000


def preview(config: InputConfig, root: Path, inputs: list[InputFile], detokenizer: Callable[[], Tokenizer]) -> None:
    """Raise an error unless the first rows have a usable text, and any id or cluster field that the config names."""
    unseen = {
        key: name
        for key in ("id_field", "cluster_field")
        if (name := getattr(config, key)) != InputConfig.model_fields[key].default
    }
    present: dict[str, None] = {}
    rows, first_bad, has_text = 0, "", False
    for file in inputs:
        path = root / file.name
        parser = RowParser(config, path, file.name, detokenizer)
        if parser.folder_cluster is not None:
            unseen.pop("cluster_field", None)
        for number, fields in enumerate(islice(FileReader(path, config.max_row_mb << 20), _PREVIEW_ROWS - rows)):
            rows += 1
            if isinstance(fields, dict):
                present |= dict.fromkeys(field_names(fields))
                unseen = {key: name for key, name in unseen.items() if not locate(fields, name)}
            row = parser.parse(number, fields)
            has_text |= row.reason is None
            first_bad = first_bad or f"{file.name}: {other_kind(row) or f'{row.reason}: {row.detail}'}"
            if has_text and not unseen:
                return
        if rows == _PREVIEW_ROWS:
            break
    if not rows:
        raise KletterError(f"the input files under {root} hold no rows")
    if not present:
        raise KletterError(f"the input is neither usable Parquet nor one JSON object per line in UTF-8 ({first_bad})")
    key, name = next(iter(unseen.items())) if has_text else ("text_field", config.text_field)
    cause = f" ({first_bad})" if not has_text and str(name) in present else ""
    raise KletterError(
        f"input.{key}: none of the first {rows} rows has a usable {name!r}{cause}; "
        f"the fields are {', '.join(islice(present, 60))}"
    )
