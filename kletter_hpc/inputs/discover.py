"""Finding the input files."""

import glob
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from kletter_hpc.config.site import SiteConfig
from kletter_hpc.errors import KletterError
from kletter_hpc.inputs.readers import FORMATS, is_readable
from kletter_hpc.store.frozen import InputFile

log = logging.getLogger(__name__)

# What the datasets library leaves beside the data.
_DESCRIPTIONS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json"}


def discover(config: SiteConfig, patterns: list[str], key: str = "input.paths") -> tuple[Path, list[InputFile]]:
    """The inputs' common folder, and the files in bytewise order of their paths."""
    found: set[Path] = set()
    skipped: set[Path] = set()
    for pattern in patterns:
        named = config.path(pattern)
        if named.is_file() and not is_readable(named):
            raise KletterError(f"{key}: {named} has no suffix that is read here ({FORMATS})")
        matched = {path for path in _expand(config, pattern) if not path.is_relative_to(config.run_dir)}
        data = {path for path in matched if path == named or _is_data(path)}
        if not data:
            raise KletterError(f"{key}: '{pattern}' matches no {FORMATS} (looked for {named})")
        found |= data
        skipped |= matched - data
    if skipped:
        log.info("leaving out %d files that are not %s, such as %s", len(skipped), FORMATS, min(skipped))
    paths = _distinct(sorted(found, key=os.fsencode))
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return root, [_describe(root, path) for path in paths]


def _expand(config: SiteConfig, pattern: str) -> Iterator[Path]:
    if config.path(pattern).exists():  # so that brackets in a real name are not taken for a glob
        matches = [pattern]
    else:
        matches = glob.glob(os.path.expanduser(pattern), root_dir=config.folder, recursive=True)
    for path in map(config.path, matches):
        if path.is_dir():
            yield from _walk(path, set())
        else:
            yield path


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, leaves out what is hidden, and fails on a folder that it cannot read."""
    if folder.resolve() in seen or ((folder / "run.json").exists() and (folder / "work").is_dir()):
        return
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir():
            yield from _walk(Path(entry.path), seen)
        else:
            yield Path(entry.path)


def _is_data(path: Path) -> bool:
    return is_readable(path) and path.name not in _DESCRIPTIONS


def _distinct(paths: list[Path]) -> list[Path]:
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
