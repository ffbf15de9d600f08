"""A quick teacher in place of a real one."""

import sys
from pathlib import Path

from kletter_hpc.common import hub


def install(project):
    """Each batch that it scores adds a line to teacher.log."""
    python, model = project.folder / "python", project.folder / "teacher"
    script = Path(__file__).with_name("teacher_process.py")
    python.write_text(f"#!/bin/sh\nFAKE_LOG='{project.folder}/teacher.log' exec {sys.executable} -I {script} \"$@\"\n")
    python.chmod(0o755)
    model.mkdir()
    (model / "model.safetensors").write_bytes(b"unused")
    tokenizer = hub.resolve(project.settings["engine"]["tokenizer"], project.folder).path
    (model / "tokenizer.json").symlink_to(tokenizer / "tokenizer.json")
    return project.set(quality={"teacher": "similarity", "model": "teacher", "python": "python"})
