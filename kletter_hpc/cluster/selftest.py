"""Checking on the login node that a stage's own interpreter can do that stage.

When this module is run as a program, it reads the run's settings from stdin.
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.runner.kinds import KINDS, folder_of, kind_of
from kletter_hpc.store.folder import Folder


def check_environment(run: Folder, stage: str, thorough: bool) -> list[str]:
    """Return warnings about this environment, and raise an error for anything that would stop a task of the stage."""
    for model in run.settings.models.values():
        if not model.path.exists():
            raise KletterError(f"it cannot see {model.path}; bind that folder into the container")
    return kind_of(run).stages[stage].check(run, thorough)


if __name__ == "__main__":
    try:
        content = sys.stdin.buffer.read()
        settings_type = KINDS[json.loads(content)["kind"]].folder_type.settings_type
        settings = settings_type.parse(content, Path("the submitted config"))
        found = check_environment(folder_of(settings), sys.argv[1], len(sys.argv) > 2)
    except KletterError as error:
        sys.exit(str(error))
    print("\n" + json.dumps({"version": version("kletter-hpc"), "warnings": found}))
