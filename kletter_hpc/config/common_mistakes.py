"""Finding values that are valid TOML of the right type, but most likely not what their writer meant."""

import re
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from kletter_hpc.config.site import SiteConfig

_PATH_KEYS = ("dir", "paths", "logs", "parent", "run", "python", "prompt", "glossary", "include_path", "ablation")
_NOT_A_PATH = {
    r"\$[{A-Za-z]": "variables are not expanded in a path; write it out, or begin it with ~",
    r"^[a-z0-9]+://": "only the file system is read and written, not URLs; download or mount the data",
    r"[\\\x00-\x1f]": "write a path with /, not with \\",
    r"\{[^{}]*,[^{}]*\}": "braces are not expanded; give a list of paths",
}
_COUNT = re.compile(r"max_num_seqs|max_num_batched_tokens|(tensor|data|pipeline)_parallel_size")


class Dotted(float):
    """A number that was written like 100.000, whose writer may have meant a hundred thousand."""


def parse_float(text: str) -> float:
    """Parse a TOML float, marking it as Dotted if its dot may be a thousands separator."""
    return Dotted(text) if re.fullmatch(r"\d{1,3}\.000", text) else float(text)


def mistakes(config: SiteConfig, written: dict[str, Any]) -> Iterator[str]:
    """Yield a message for each likely mistake, beginning with its key. `written` is the TOML before validation."""
    for key, value, validated in _values(written, config, ""):
        name = key.rpartition(".")[2]
        if type(validated) is int and (
            isinstance(value, bool | Dotted) or re.fullmatch(r"\d+\.0+", value if isinstance(value, str) else "")
        ):
            yield f"{key}: give a whole number, with _ between the thousands, as in 100_000"
        if ".args." in key and _COUNT.fullmatch(name) and (type(value) is not int or value < 1):
            yield f"{key}: give a whole number without quotes"
        if ".args." in key and hasattr(value, "isoformat"):
            yield f"{key}: put a date or a time in quotes"
        if ".sbatch." in key and name.lstrip("-") in ("clusters", "cluster"):
            yield f"{key}: this affects sbatch but no other SLURM command; export SLURM_CLUSTERS before you submit"
        if name in _PATH_KEYS and isinstance(value, str) and ".args." not in key:
            is_there = "\0" not in value and config.path(re.split(r"[*?]", value)[0]).exists()
            yield from (
                f"{key}: {hint}" for pattern, hint in _NOT_A_PATH.items() if re.search(pattern, value) and not is_there
            )


def _values(written: Any, read: Any, key: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield each value's dotted key, the value as it was written, and the value after validation."""
    if isinstance(written, dict):
        fields = dict(read) if isinstance(read, BaseModel | dict) else {}
        for name, value in written.items():
            yield from _values(value, fields.get(name), f"{key}.{name}".lstrip("."))
    elif isinstance(written, list) and isinstance(read, list):
        for value, validated in zip(written, read, strict=True):
            yield from _values(value, validated, key)
    else:
        yield key, written, read
