"""Run in a stage's own interpreter on the login node: can it do that stage? Reads the frozen run on stdin."""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.tasks import stages_of
from kletter_hpc.stages.run import parse_settings
from kletter_hpc.store.folder import RunFolder


def check_environment(run: RunFolder, stage: str, thorough: bool) -> list[str]:
    """Return warnings, and raise what would stop a task."""
    for model in run.settings.models.values():
        if not model.path.exists():
            raise KletterError(f"it cannot see {model.path}; bind that folder into the container")
    return stages_of(run.settings.kind)[stage].check(run, thorough)


if __name__ == "__main__":
    try:
        settings = parse_settings(sys.stdin.buffer.read(), Path("the submitted config"))
        found = check_environment(RunFolder.of(settings), sys.argv[1], len(sys.argv) > 2)
    except KletterError as error:
        sys.exit(str(error))
    print("\n" + json.dumps({"version": version("kletter-hpc"), "warnings": found}))
