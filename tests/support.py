"""A project folder to run in, and what tests need of the machine."""

import json
import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
import tomli_w

import kletter_hpc
from kletter_hpc.common.zstd import open_zstd
from kletter_hpc.runner.graph import load_plans
from kletter_hpc.runner.kinds import folder_at

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
COMET_PYTHON = ROOT / ".venv-comet" / "bin" / "python"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def require(condition, reason):
    """Skips on a machine that lacks something, but never in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_extra(module, extra):
    require(find_spec(module), f"needs the extra '{extra}'")


def shared(name):
    require(SHARED.exists(), "needs the public data sets in ../shared/data")
    return SHARED / name


def opened(path):
    """Return a folder with its plans, as the runner would hand it to a stage."""
    return load_plans(folder_at(path))


def read_zst(path):
    with open(path, "rb") as file:
        return [json.loads(line) for line in open_zstd(file)]


def jsonl(rows):
    return b"".join((row if isinstance(row, bytes) else json.dumps(row).encode()) + b"\n" for row in rows)


def wait_until(condition, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return result


def merge(base, changes):
    for key, value in changes.items():
        if value is None:
            base.pop(key, None)
        else:
            base[key] = merge(base.get(key, {}), value) if isinstance(value, dict) else value
    return base


class Project:
    def __init__(self, folder, url, tokenizer):
        self.folder, self.config, self.out = folder, folder / "run.toml", folder / "out"
        self.env = {}
        engine = {"kind": "openai", "model": "test", "url": url, "tokenizer": str(tokenizer), "concurrency": 8}
        self.settings = {"run": {"dir": "out"}, "input": {"paths": ["data"]}, "translate": {"target": "de"}}
        (folder / "data").mkdir(parents=True)
        self.set(engine=engine | {"retry_seconds": 1})

    def set(self, **tables):
        """None removes a key."""
        self.config.write_text(tomli_w.dumps(merge(self.settings, tables)))
        return self

    def write(self, rows, name="a.jsonl"):
        path = self.folder / "data" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(rows if isinstance(rows, bytes) else jsonl(rows))
        return path

    def run(self, **options):
        """Through translate unless told otherwise, since a report takes longer than most tests."""
        return kletter_hpc.run(self.config, **{"until": "translate"} | options)

    def command(self, name, *options):
        return [sys.executable, "-m", "kletter_hpc", name, str(self.config), *options]

    def cli(self, name, *options, **run_options):
        command = self.command(name, *options)
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | self.env, **run_options)

    def spawn(self, name="run", *options):
        with (self.folder / "spawned.log").open("ab") as log:
            # A shell ignores SIGINT in its background jobs, and their children would inherit that.
            command = ["env", "--default-signal=INT", *self.command(name, *options)]
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | self.env)

    def records(self, kind):
        return [record for path in sorted(self.out.glob(f"{kind}/**/*.jsonl.zst")) for record in read_zst(path)]

    def translated(self):
        return self.records("translated")

    def rejected(self):
        return self.records("rejected")

    def split(self, name):
        return self.records(f"splits/jsonl/{name}")

    def outputs(self, *folders):
        """Return the content of every file under these folders of the run."""
        paths = (path for folder in folders for path in (self.out / folder).rglob("*") if path.is_file())
        return {str(path.relative_to(self.out)): path.read_bytes() for path in paths}

    def texts(self):
        return [record["text"] for record in self.translated()]

    def status(self):
        return kletter_hpc.status(self.config)

    def verifies(self):
        result = kletter_hpc.verify(self.config)
        assert not result.problems, result.problems
        return result.ok
