"""The commands that need no run, as Python functions."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kletter_hpc.checks.pairs import check_rows, pair_checker
from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model, resolve_file
from kletter_hpc.common.logs import log_to_stderr
from kletter_hpc.config import Config, load_config
from kletter_hpc.config.quality import JUDGE, Features, QualityConfig
from kletter_hpc.config.table import describe as describe_error
from kletter_hpc.config.translate import TranslateConfig
from kletter_hpc.inputs.readers import FileReader
from kletter_hpc.inputs.rows import plain
from kletter_hpc.stages.quality.records import ProxyDescription
from kletter_hpc.teachers import check_teacher
from kletter_hpc.teachers import pairs as teacher_pairs
from kletter_hpc.teachers.base import TeacherSetup, resolve_teacher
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


def score_pairs(
    pairs: Rows,
    *,
    teacher: str | None = None,
    model: str | None = None,
    python: str | None = None,
    config: Config | str | os.PathLike[str] | None = None,
    target: str | None = None,
    source: str | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield the `teacher_score` and `teacher_worst` of each row with `src` and `mt`.

    The teacher and the languages are those of the arguments or, where these are left out, of a run's `config`.
    """
    log_to_stderr()
    loaded = config if isinstance(config, Config | None) else load_config(config)
    quality = loaded.quality if loaded and loaded.quality and teacher in (None, loaded.quality.teacher) else None
    keys = dict(quality) | {"scorer": "proxy"} if quality else {}
    given = {"teacher": teacher, "model": model and _from_here(model), "python": python and _from_here(python)}
    keys |= {key: value for key, value in given.items() if value}
    if keys.get("teacher") == JUDGE and not keys.get("engine"):
        if not loaded:
            raise KletterError("a judge needs an engine; name a config that has one with --config")
        keys["engine"] = loaded.engine
    try:
        quality = QualityConfig(**keys)
    except ValidationError as error:
        raise KletterError(describe_error(error)) from None
    folder, table = (
        loaded.folder if loaded else Path.cwd(),
        loaded.translate if loaded else TranslateConfig(target="de"),
    )
    languages = (
        language(source) if source else language(table.source, table.source_name),
        language(target) if target else language(table.target, table.target_name),
    )
    models = resolve_teacher(quality, folder, {})
    setup = TeacherSetup(quality, folder, models["quality.model"], models["quality.encoder"], *languages)
    check_teacher(setup, thorough=False)
    return teacher_pairs.score_rows(setup, _rows(pairs))


def _from_here(name: str) -> str:
    """Return a path that exists as an absolute one, and any other name as it is."""
    return os.path.abspath(name) if os.path.exists(name) else name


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
