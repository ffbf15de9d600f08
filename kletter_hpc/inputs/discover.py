"""Finding the input files."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import BaseModel

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config.site import SiteConfig
from kletter_hpc.inputs.readers import COMPRESSIONS, FORMATS, is_readable

log = logging.getLogger(__name__)

# The datasets library writes these files beside the data.
_DESCRIPTIONS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}
_LEFTOVERS = {"_temporary", "_delta_log", "__MACOSX"}


class InputFile(BaseModel):
    name: str
    """The file's path relative to the common folder of all inputs."""
    size: int
    mtime_ns: int


def discover(config: SiteConfig, patterns: list[str], key: str = "input.paths") -> tuple[Path, list[InputFile]]:
    """Return the common folder of the input files, and the files in bytewise order of their paths."""
    found: set[Path] = set()
    skipped: set[Path] = set()
    for pattern in patterns:
        named = config.path(pattern)
        if named.is_file() and not is_readable(named) and named.suffix.lower() not in COMPRESSIONS:
            raise KletterError(f"{key}: {named} cannot be read, judging by its suffix; give {FORMATS}")
        everything = set(_expand(config, pattern))
        if broken := sorted(path for path in everything if not os.path.exists(path)):
            raise KletterError(f"{key}: the link {broken[0]} leads nowhere; repair or remove it")
        matched = {path for path in everything if not path.is_relative_to(config.run_dir)}
        if everything and not matched:
            raise KletterError(
                f"{key}: '{pattern}' lies in the run folder {config.run_dir}; set run.dir to a separate folder"
            )
        data = {path for path in matched if path == named or _is_data(path)}
        if not data:
            raise KletterError(f"{key}: '{pattern}' matches no {FORMATS} (looked for {named})")
        found |= data
        skipped |= matched - data
    if skipped:
        kinds = Counter("".join(path.suffixes[-2:]) or path.name for path in skipped).most_common(20)
        log.info("skipping files that are not %s: %s", FORMATS, ", ".join(f"{count} {kind}" for kind, count in kinds))
    paths = _distinct(sorted(found, key=os.fsencode))
    _warn_of_twins(paths)
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return root, [_describe(root, path) for path in paths]


def _expand(config: SiteConfig, pattern: str) -> Iterator[Path]:
    path = config.path(pattern)
    # The part of the path that exists is taken literally, so that brackets in a real name are not read as a glob.
    start = next(prefix for prefix in (path, *path.parents) if os.path.lexists(prefix))
    for match in _glob(start, path.relative_to(start).parts):
        yield from (found for found in _walk(match, set()) if not found.is_dir())


def _glob(start: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """Yield the paths that match. Unlike glob.glob, this stops at looping links and yields broken ones."""
    if parts in ((), ("**",)) or not start.exists():
        yield start
    elif parts[0] == "**":
        for folder in filter(Path.is_dir, _walk(start, set())):
            yield from _glob(folder, parts[1:])
    elif start.is_dir():
        names = [name for name in os.listdir(start) if name[0] != "." or parts[0][0] == "."]
        matching = {name for name in names if name == parts[0] or fnmatchcase(name, parts[0])}
        if others := [name for name in names if name not in matching and fnmatchcase(name.lower(), parts[0].lower())]:
            log.warning(
                "%s is left out, since '%s' matches it only in another letter case", start / others[0], parts[0]
            )
        for name in sorted(matching):
            yield from _glob(start / name, parts[1:])


def _walk(path: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield a path and everything below it, following links.

    Hidden files, other tools' leftovers and run folders are skipped. A folder that cannot be read is an error.
    """
    if not path.is_dir():
        yield path
    elif path.resolve() not in seen and not ((path / "run.json").exists() and (path / "work").is_dir()):
        seen.add(path.resolve())
        yield path
        for name in sorted(os.listdir(path)):
            if name[0] != "." and name not in _LEFTOVERS:
                yield from _walk(path / name, seen)


def _warn_of_twins(paths: list[Path]) -> None:
    """Warn of files whose names differ only in a compression suffix, such as a.jsonl and a.jsonl.gz."""
    by_stem: dict[Path, Path] = {}
    for path in paths:
        stem = path.with_suffix("") if path.suffix.lower() in COMPRESSIONS else path
        if (twin := by_stem.setdefault(stem, path)) != path:
            log.warning("both %s and %s are read; if one is a copy, its documents are doubled", twin, path.name)


def _is_data(path: Path) -> bool:
    return is_readable(path) and path.name not in _DESCRIPTIONS


def _distinct(paths: list[Path]) -> list[Path]:
    """Return the paths without those that lead to the same file as an earlier one."""
    first: dict[Path, Path] = {}
    for path in paths:
        if (other := first.setdefault(path.resolve(), path)) != path:
            log.warning("%s is the same file as %s, and is read once", path, other)
    return list(first.values())


def _describe(root: Path, path: Path) -> InputFile:
    name = str(path.relative_to(root))
    if name != name.encode(errors="replace").decode():
        raise KletterError(f"the file name {path!r} is not UTF-8; rename it")
    status = path.stat()
    return InputFile(name=name, size=status.st_size, mtime_ns=status.st_mtime_ns)
