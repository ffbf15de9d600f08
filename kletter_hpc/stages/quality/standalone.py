"""Training and using a proxy on rows from a file, outside any run."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import to_json

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.parallel import batched
from kletter_hpc.stages.quality.proxy import BATCH_CHARACTERS, Proxy
from kletter_hpc.stages.quality.train import Label
from kletter_hpc.stages.translate.records import as_text
from kletter_hpc.text.signals import pair_signals

log = logging.getLogger(__name__)

_LARGEST_SCORE = 1e9

Row = dict[str, Any] | str
"""A string stands for a row that could not be read, and says why."""


def labels_of(rows: Iterable[Row], paired: bool) -> Iterator[Label]:
    """Yield a training label for each row. Rows with an empty text are skipped, and an unusable row is an error."""
    empty = []
    for number, row in enumerate(rows):
        if isinstance(pair := _texts(row, paired), str) or isinstance(row, str):
            raise KletterError(f"row {number} of the labels cannot be used: {pair}")
        source, text = pair
        score = row.get("score")
        if isinstance(score, bool) or not isinstance(score, int | float) or not abs(score) < _LARGEST_SCORE:
            problem = (
                f"is {'missing or NaN' if score != score or score is None else repr(score)[:30]}"
                if "score" in row
                else f"is not among its fields, which are {', '.join(row)}"
            )
            raise KletterError(f"row {number} of the labels: its score {problem}; give a number, or remove the row")
        if not text.strip():
            empty.append(number)
            continue
        group = row.get("group")
        ties = [
            hash64((source or text).strip()),
            *([] if group is None or group != group else [hash64("group", group)]),
        ]
        slices = {
            key: as_text(to_json(row[name]).decode())
            for key, name in (("cluster", "cluster_id"), ("bucket", "bucket"))
            if name in row
        }
        yield Label(text, pair_signals(source, text) if paired else [], score, ties, slices=slices)
    if empty:
        log.warning("%d rows with an empty text are left out, the first being row %d", len(empty), empty[0])


def score_rows(proxy: Proxy, rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
    """Yield one result per row. An empty text scores 0 and an unreadable row null, each with a note."""
    paired = proxy.description.kind == "paired"
    pairs = ((row, _texts(row, paired)) for row in rows)
    for number, batch in enumerate(batched(pairs, lambda each: len(each[1][1]) + 50, BATCH_CHARACTERS)):
        usable = [pair for _, pair in batch if not isinstance(pair, str)]
        if not usable and not number:
            raise KletterError(f"no row can be scored; the problem with the first is: {batch[0][1]}")
        signals = [pair_signals(*pair) for pair in usable if paired]
        scores = iter(proxy.score([text for _, text in usable], signals).tolist() if usable else [])
        for row, pair in batch:
            result: dict[str, Any] = {"id": row["id"]} if isinstance(row, dict) and "id" in row else {}
            if isinstance(pair, str):
                yield result | {"proxy_score": None, "note": pair}
            else:
                score = round(next(scores), 6)
                yield result | (
                    {"proxy_score": score} if pair[1].strip() else {"proxy_score": 0.0, "note": "empty text"}
                )


def _texts(row: Row, paired: bool) -> tuple[str, str] | str:
    """Return the source and the translation, or a string that says what is wrong with the row."""
    if isinstance(row, str):
        return row
    key = "mt" if "mt" in row else "text"
    source, text = row.get("src"), row.get(key)
    if key not in row:
        return f"it has neither `mt` nor `text`; its fields are {', '.join(row)}"
    if not isinstance(text, str | None):
        return f"its `{key}` is not a string"
    if paired and not isinstance(source, str):
        return "it has no `src`, which a paired proxy needs; without sources, use a proxy trained with --target-only"
    return source if isinstance(source, str) else "", text or ""
