"""Gathering an ablation's data on the login node, so that its jobs depend on nothing that may be out of reach."""

import contextlib
import logging
import subprocess
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.experiments.ablate.folder import AblationFolder
from kletter_hpc.store import files

log = logging.getLogger(__name__)


def link_splits(run: AblationFolder) -> None:
    """Hard-link the splits' token files into the ablation, since their run may select again and remove them.

    Files on another file system cannot be linked, and are read where they are.
    """
    for path in (path for corpus in run.settings.corpora.values() for path in (*corpus.train, *corpus.validation)):
        with contextlib.suppress(OSError, KletterError):
            for suffix in (".idx", ".bin"):
                files.link(path.with_suffix(suffix), _link_of(run, path).with_suffix(suffix))


def own_copy(run: AblationFolder, path: Path) -> Path:
    """Return the ablation's link to a token file, or the file itself if it has none."""
    return link if (link := _link_of(run, path)).exists() else path


def _link_of(run: AblationFolder, path: Path) -> Path:
    return run.path / "splits" / f"{fingerprint(str(path))}.bin"


def fetch_tasks(run: AblationFolder, python: str, setup: list[str]) -> None:
    """Download and try the benchmarks, so that a wrong task name fails before the training.

    `python` is the shell words that start the interpreter.
    """
    experiment, evaluate = run.settings, run.config.evaluate
    key = fingerprint(evaluate.tasks, evaluate.shots, experiment.tasks_digest, setup)
    if (fetched := run.path / "fetched" / key).exists() or not evaluate.tasks:
        return
    log.info("fetching the data of %s", ", ".join(evaluate.tasks.values()))
    # Set-up lines may do things meant for a compute node, so they run only if they are needed, or move the cache.
    moves_cache = any("HF_" in line for line in setup)
    for lines in (setup,) if moves_cache or not setup else ([], setup):
        script = "\n".join(
            [
                *lines,
                "unset HF_HUB_OFFLINE" if lines else "",
                f'{python} -m kletter_hpc.experiments.ablate.harness "$0"',
            ]
        )
        done = subprocess.run(["bash", "-c", script, run.path], cwd=run.config.folder, capture_output=True, text=True)
        if not done.returncode:
            files.replace(fetched, b"")
            return
    raise KletterError("evaluate.tasks: " + done.stderr.strip().rpartition("\n")[2][:500])
