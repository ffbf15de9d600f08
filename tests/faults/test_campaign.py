import errno
import os
import re
import shlex
import subprocess
import sys

import pytest

from kletter_hpc import KletterError
from tests.doubles.text import documents, german
from tests.support import ROOT, require


@pytest.mark.timeout(900)
def test_the_short_campaign():
    done = subprocess.run(
        [sys.executable, "-m", "tests.faults.campaign", "1", "120"], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert sum(map(int, re.findall(r"kills at .* (\d+)", done.stdout))) >= 25


def test_a_real_disk_that_is_full_and_then_read_only(project):
    require(os.geteuid() == 0, "needs root, to mount a small disk")
    project.write(docs := documents(400))
    run = shlex.join(project.command("run", "--until", "translate"))
    script = f"""
        mkdir out && mount -t tmpfs -o size=400k none out
        ! {run} && mount -o remount,ro,size=50m out && ! {run} && mount -o remount,rw out && {run} && cp -a out saved
    """
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script], cwd=project.folder, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert "No space left on device" in done.stderr and "Read-only file system" in done.stderr
    (project.folder / "saved").rename(project.out)
    assert project.texts() == [german(doc["text"]) for doc in docs] and project.verifies()


def test_a_file_system_without_hard_links_is_refused_before_any_work(project, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    project.write(documents(3))
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(KletterError, match="without hard links"):
        project.run()
    assert not list(project.out.iterdir())
