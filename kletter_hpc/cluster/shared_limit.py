"""What the folders that share one run.max_gpu_hours have spent: a run, its trials and its redos."""

import os
from pathlib import Path

from kletter_hpc.cluster.survey import survey_if_possible
from kletter_hpc.cluster.usage import attempts_usage
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.config import Config
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files
from kletter_hpc.store.budget import Sharing, read_budget
from kletter_hpc.store.folder import Folder
from kletter_hpc.store.usage import AttemptUsage, read_snapshot


def share_limit(run: Folder, config: Config) -> Sharing:
    """Make this folder known to the config's other folders, and return where those are."""
    # The register lies beside the run, since a redo never edits its parent.
    register = config.run_dir.with_name(f".{config.run_dir.name}-limit")
    if run.path != config.run_dir:
        name = os.path.relpath(run.path, register)
        files.replace(register / f"{fingerprint(name)}.folder", os.fsencode(name))
    named = [os.path.relpath(path, run.path) for path in (config.run_dir, *config.side_folders.values())]
    sharing = Sharing(folders=named, register_folder=os.path.relpath(register, run.path))
    if isinstance(run, RunFolder) and run.ancestors and run.config.redo and run.config.redo.parent:
        sharing.parent = os.path.relpath(run.config.path(run.config.redo.parent), run.path)
    return sharing


def spent_here(run: Folder, attempts: list[AttemptUsage]) -> float:
    """Return a folder's own GPU-hours, even if a purge has removed the records of its earlier attempts."""
    recorded = sum(usage.gpu_hours for usage in attempts)
    if not (before := read_budget(run)):
        return recorded
    since = sum(usage.gpu_hours for usage in attempts if usage.start > before.time)
    return max(recorded, before.spent - before.elsewhere + since)


def spent_elsewhere(run: Folder, sharing: Sharing | None) -> float:
    """Return the GPU-hours that the other folders have used by now."""
    if sharing is None:
        return 0
    register = _join(run.path, sharing.register_folder)
    paths = [_join(run.path, name) for name in sharing.folders]
    paths += [_join(register, os.fsdecode(entry.read_bytes())) for entry in register.glob("*.folder")]
    spent = 0.0
    if sharing.parent and run.ancestors:
        paths.append(parent := _join(run.path, sharing.parent))
        if not folder_at(parent).exists:  # A redo knows what its parent had spent when it was linked.
            spent = sum(usage.gpu_hours for usage in read_snapshot(run.ancestors[0]))
    others = map(folder_at, {path.resolve() for path in paths} - {run.path.resolve()})
    return spent + sum(spent_here(each, attempts_usage(survey_if_possible(each)[0])) for each in others if each.exists)


def _join(folder: Path, relative: str) -> Path:
    return Path(os.path.normpath(folder / relative))
