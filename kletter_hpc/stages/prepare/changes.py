"""Comparing the input files with those that a run was made from."""

import logging
import os
from collections import defaultdict
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import sha256
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile, discover
from kletter_hpc.stages.prepare.checksums import first_read, refuse_changes
from kletter_hpc.stages.prepare.shards import find_index, fixed_instalments, index_path
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.run import RunFolder

log = logging.getLogger(__name__)


def find_input(run: RunFolder, config: Config) -> tuple[Path, list[InputFile]]:
    """Return the input's folder and its files, those that the run knows first.

    Files that are gone stay in the list if the run has prepared them and will not miss them.
    """
    if not run.exists:
        return discover(config, config.input.paths)
    index, known = find_index(run), run.settings.input_files
    if not index and not (PREPARE.tasks(run) or {}).keys() <= run.committed(PREPARE.name):
        root, found = discover(config, config.input.paths)
        return _named_as_before(run, root, found) if len(run.settings.instalments) > 1 else (root, found)
    try:
        root, found = _named_as_before(run, *discover(config, config.input.paths))
    except KletterError:
        root, found = run.settings.input_root, []
        if config.input.paths != run.config.input.paths or any((root / file.name).exists() for file in known):
            raise
    names = {file.name for file in found}
    gone, has_new = [file for file in known if file.name not in names], bool(names - {file.name for file in known})
    # Before translate has ended, one missing file may mean that the user wants it left out.
    is_translated = index and index.shards.keys() <= run.committed("translate")
    if found and not (is_translated and (has_new or not any((root / file.name).exists() for file in gone))):
        gone = _outgrown(run, gone)
    if gone:
        log.warning("%d input files, such as %s, are gone. The run keeps their rows", len(gone), gone[0].name)
    places = {file.name: place for place, file in enumerate(known)}
    return root, sorted([*found, *gone], key=lambda file: places.get(file.name, len(places)))


def _outgrown(run: RunFolder, files: list[InputFile]) -> list[InputFile]:
    """Return those of the files that came before the run's latest instalment."""
    end = run.settings.instalments[-2].end_group if len(run.settings.instalments) > 1 else 0
    earlier = {file.name for group in list(run.settings.prepare_tasks.values())[:end] for file in group}
    return [file for file in files if file.name in earlier]


def _named_as_before(run: RunFolder, root: Path, found: list[InputFile]) -> tuple[Path, list[InputFile]]:
    """Name the files from the folder that the run's names start at, though new files may change the common one."""
    known, paths = [file.name for file in run.settings.input_files], {root / file.name for file in found}
    ending = f"/{known[0]}" if known else "\0"
    moved = sorted(Path(str(path).removesuffix(ending)) for path in paths if str(path).endswith(ending))
    base = max(
        [run.settings.input_root, root, *moved[:10]],
        key=lambda base: sum(Path(os.path.normpath(base / name)) in paths for name in known),
    )
    return base, [file.model_copy(update={"name": os.path.relpath(root / file.name, base)}) for file in found]


def refuse_changed_input(
    run: RunFolder, root: Path, inputs: list[InputFile], translating: bool, accept_changes: bool = False
) -> None:
    """Refuse changed input files. They may be mended, added or dropped until the index is made."""
    now = {file.name: file for file in inputs}
    indexed = translating or (index_path(run).exists() and not accept_changes)
    fixed_groups = fixed_instalments(run)[-1].end_group if indexed else 0
    changes = []
    for number, (group, planned) in enumerate(run.settings.prepare_tasks.items()):
        touched = set()
        for before in planned:
            file = now.pop(before.name, None)
            if file and file.size == before.size:
                if file.mtime_ns != before.mtime_ns:
                    touched.add(file.name)
            elif number < fixed_groups:
                changes.append(f"{before.name} {'has changed' if file else 'is gone'}")
        for read in first_read(run, group) if touched else ():
            if read.name in touched and sha256(root / read.name) != read.sha256:
                changes.append(f"{read.name} has changed")
    new = [f"{name} is new" for name in now if indexed]
    refuse_changes(run, changes and changes + new)
    if translating:
        refuse_changes(run, _renamed(run, root, list(now.values())), "Rename it back, or it is translated twice.")
    if run.settings.kind != "run":
        refuse_changes(run, new, f"To sample from the new files too, move {run.path} away.")
    elif not accept_changes:
        refuse_changes(run, new, "To take in new files, run or submit with --accept-changes.")


def _renamed(run: RunFolder, root: Path, new: list[InputFile]) -> list[str]:
    """Describe the new files that the run has read under a name that is gone now."""
    by_size, renamed = defaultdict(list), []
    for file in new:
        by_size[file.size].append(file.name)
    for group, planned in run.settings.prepare_tasks.items():
        gone = {file.name: file.size for file in planned if file.size in by_size and not (root / file.name).exists()}
        for read in (read for read in first_read(run, group) if read.rows and read.name in gone) if gone else ():
            names = (name for name in by_size[gone[read.name]] if sha256(root / name) == read.sha256)
            renamed += [f"{read.name} is now named {name}" for name in names]
    return renamed
