"""Looking at the first rows of the input, so that a wrong field name fails at once and not after a full pass."""

import logging
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.parallel import spread
from kletter_hpc.config.schema import InputConfig
from kletter_hpc.inputs.criteria import Criteria, refuse_unfit_fields
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.inputs.files import other_kind
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import RowParser, field_names, locate
from kletter_hpc.text.tokens import Tokenizer

log = logging.getLogger(__name__)

_PREVIEW_ROWS, _PREVIEW_FILES, _FEW_ROWS = 1000, 8, 10


def preview_criteria(config: InputConfig, root: Path, inputs: list[InputFile]) -> None:
    """Look for the fields of `where` and `rank_by` in the first rows of some files.

    Later rows may well have a field that these lack, so that is an error only if there are no other rows.
    """
    criteria, files, is_all = Criteria("input", config.where, config.rank_by), spread(inputs, _PREVIEW_FILES), True
    for file in files if criteria.uses else ():
        reader = FileReader(root / file.name, config.max_row_mb << 20)
        criteria.enter(reader.path)
        for fields in islice(reader, _PREVIEW_ROWS):
            if isinstance(fields, dict) and criteria.matches(fields):
                criteria.rank(fields)
        is_all &= reader.rows < _PREVIEW_ROWS
    has_wrong_kind = any(use.wrong > _FEW_ROWS and not use.comparable for use in criteria.uses.values())
    if has_wrong_kind or (is_all and len(files) == len(inputs)):
        refuse_unfit_fields([criteria.uses])
        return
    try:
        refuse_unfit_fields([criteria.uses], "row near the start of a file")
    except KletterError as error:
        log.warning("%s. Unless other rows differ, the run will stop before it translates", error)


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
