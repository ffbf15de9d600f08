"""The commands that need no run, as Python functions."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kletter_hpc.checks.pairs import check_rows, pair_checker
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model, resolve_file
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.config.quality import Features
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import plain
from kletter_hpc.stages.quality.records import ProxyDescription
from kletter_hpc.text.languages import language

log = logging.getLogger(__name__)

Rows = str | os.PathLike[str] | Iterable[dict[str, Any]]
"""The path of a JSONL or Parquet file, or the rows themselves as dicts."""

_LARGEST_PAIR = 256 << 20


def check(
    pairs: Rows,
    *,
    target: str = "de",
    source: str = "en",
    language_model: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield the `faults` and `warnings` of each row with `src` and `mt`. The rows come from a file or from dicts."""
    model = _language_model(language_model)
    return check_rows(pair_checker(source, target, model.path if model else None), _rows(pairs))


def train_proxy(
    labels: Rows,
    out: str | os.PathLike[str],
    *,
    features: Features = "paired",
    target: str = "de",
    source: str = "en",
    teacher: str | None = None,
    language_model: str | None = None,
) -> ProxyDescription:
    """Train a proxy on rows with `src`, `mt`, `score` and optionally `group`, and save it in the folder `out`."""
    from kletter_hpc.stages.quality.proxy import Extractor
    from kletter_hpc.stages.quality.standalone import labels_of
    from kletter_hpc.stages.quality.train import summary, train

    log_to_stderr()
    if (Path(out) / "proxy.json").exists():
        raise KletterError(f"{out} holds a proxy already; name another folder, or remove it")
    extractor = Extractor(features, language(source).code, language(target).code, _language_model(language_model))
    description = train(labels_of(_rows(labels), features == "paired"), extractor, teacher, Path(out))
    log.info("%s", summary(description))
    return description


def score(proxy: str | os.PathLike[str], *rows: Rows, language_model: str | None = None) -> Iterator[dict[str, Any]]:
    """Yield the `proxy_score` of each row with `src` and `mt`, or with `text` alone. `proxy` is the proxy's folder."""
    from kletter_hpc.stages.quality.proxy import Proxy, describe
    from kletter_hpc.stages.quality.standalone import score_rows

    recorded = describe(Path(proxy)).identifier
    model = Proxy(Path(proxy), _language_model(language_model or (recorded if recorded != "built-in" else None)))
    return (result for each in rows for result in score_rows(model, _rows(each)))


def _rows(rows: Rows) -> Iterable[dict[str, Any] | str]:
    if not isinstance(rows, str | os.PathLike):
        return rows
    return (
        plain(row) if isinstance(row, dict) else f"{row.reason}: {row.detail}"
        for row in FileReader(Path(rows), _LARGEST_PAIR)
    )


def _language_model(name: str | None) -> Model | None:
    return resolve_file(name, Path.cwd()) if name else None
