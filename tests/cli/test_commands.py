import json
import os
import pty
import re
import subprocess
import sys

import pytest

import kletter_hpc
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config.load import load_any
from tests.doubles.endpoint import slow
from tests.doubles.text import documents
from tests.support import read_zst, require_extra


def kletter(*arguments, cwd):
    return subprocess.run([sys.executable, "-m", "kletter_hpc", *arguments], cwd=cwd, capture_output=True, text=True)


def test_the_demo_runs_twice_and_says_that_its_model_is_a_toy(tmp_path):
    require_extra("ctranslate2", "cpu")
    for _ in range(2):
        done = kletter("demo", "here", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "toy" in done.stderr and "Bienen" in done.stdout
    assert "sentence similarity" in done.stderr and "report/index.html" in done.stdout
    status = kletter_hpc.status(tmp_path / "here" / "demo.toml")
    assert status.complete and status.documents.translated > 130
    assert read_zst(tmp_path / "here/out/splits/jsonl/better-half/00000.jsonl.zst")


@pytest.mark.parametrize("name", [path.stem for path in TEMPLATES.glob("*.toml")])
def test_init_writes_a_config_and_overwrites_none(tmp_path, name):
    assert kletter("init", name, cwd=tmp_path).returncode == 0
    folder = {"cascade": "drafts", "ablate": "ablation"}.get(name, "out")
    assert load_any(tmp_path / f"{name}.toml").run_dir == tmp_path / folder
    assert "exists" in kletter("init", name, cwd=tmp_path).stderr
    assert name in kletter("init", "--help", cwd=tmp_path).stdout


def test_status_before_during_and_after(project, endpoint):
    project.write([*documents(5), b"bad"])
    for command, documents_then in (((), (0, 0, 0)), (("--until", "index"), (6, 0, 0)), (("--shards", "9"), (6, 5, 1))):
        assert not command or project.cli("run", *command).returncode == 0
        status = json.loads(project.cli("status", "--json").stdout)
        assert tuple(status["documents"][key] for key in ("total", "translated", "rejected")) == documents_then
        assert status["gpu_hours"] == 0
    assert "1 malformed_json" in project.cli("status", "--watch").stdout
    assert "no stage 'translation'" in project.cli("run", "--until", "translation").stderr


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(project, endpoint):
    endpoint.behaviour = slow(0.1)
    project.write(documents(200))
    master, terminal = pty.openpty()
    process = subprocess.Popen(
        project.command("run"), stderr=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "150"}
    )
    os.close(terminal)
    shown = b""
    with pytest.raises(OSError):  # how a terminal says that it has closed
        while True:
            shown += os.read(master, 1 << 16)
    assert process.wait() == 0
    assert re.search(r"━.*tokens/s, \d+:\d\d:\d\d left", shown.decode())


def test_help_imports_nothing_heavy():
    code = "import sys, kletter_hpc.cli.commands; print({'pydantic', 'numpy', 'openai', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
