"""Measured: time and peak memory of each stage and command, through the CLI and Python, at two sizes.

Each is a process of its own, start-up included. The documents are real web pages, and the endpoint answers at once.
"""

import shutil
import sys
from contextlib import suppress
from unittest.mock import patch

from benchmarks.common import data, measure, report, scratch_project
from kletter_hpc import KletterError
from kletter_hpc.common import hub
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint
from tests.support import SMOLLM

STEPS = {
    "prepare and index": ("run", "index"),
    "translate": ("run", "translate"),
    "resume and commit": ("run", "translate"),
    "pilot and proxy": ("run", "proxy"),
    "score": ("run", "score"),
    "select": ("run", "select"),
    "report": ("run", "report"),
    "a finished run again": ("run", "report"),
    "verify": ("verify", None),
    "status": ("status", None),
    "redo a fifth": ("redo", "merge"),
}


def command(interface, project, name, until):
    if interface == "CLI":
        return project.command(name, *["--until", until] * bool(until))
    options = f", until={until!r}" * bool(until)
    return [sys.executable, "-c", f"import kletter_hpc; kletter_hpc.{name}({str(project.config)!r}{options})"]


def journal_everything(project):
    """As after a kill just before the commit."""
    for name in ("work/translate", "stages", "translated", "rejected"):
        shutil.rmtree(project.out / name, ignore_errors=True)
    with patch("kletter_hpc.stages.translate.worker.commit_shard", side_effect=KletterError), suppress(KletterError):
        project.run()


def main():
    pages = [row["text"] for row in data("english_docs") if row["source"] not in ("book", "d2l", "rustbook")]
    endpoint, peaks = Endpoint(), {}
    for times, interface in ((1, "CLI"), (1, "Python"), (10, "CLI"), (10, "Python")):
        docs = [{"text": f"{copy}. {text}"} for copy in range(times) for text in pages]
        megabytes = sum(len(doc["text"].encode()) for doc in docs) / 1e6
        print(f"\n{interface}: {len(docs):,} documents, {megabytes:.0f} MB")
        with scratch_project(endpoint.url) as project:
            engine = {"concurrency": 256, "tokenizer": str(hub.resolve(SMOLLM, project.folder).path)}
            project.set(engine=engine, select={}, redo={"share": 0.2}).write(docs)
            teacher.install(project).set(quality={"documents": 1000, "floor": 0})
            for name, step in STEPS.items():
                if name == "resume and commit":
                    journal_everything(project)
                wall, cpu, peak = measure(command(interface, project, *step))
                endpoint.calls.clear()
                print(f"  {name:22}{wall:6.1f} s {cpu:6.1f} CPU-s {peak:5.0f} MB {megabytes / cpu:6.1f} MB per CPU-s")
                peaks[name, times] = peak, megabytes / cpu
    print()
    rate = peaks["prepare and index", 10][1]
    report("prepare, MB of text per CPU-second", f"{rate:.1f}", "10", rate >= 10)
    for name in ("prepare and index", "translate"):
        growth = peaks[name, 10][0] / peaks[name, 1][0]
        report(f"peak memory of {name}, tenfold corpus", f"x{growth:.2f}", "x1.15", growth <= 1.15)
    wall = min(measure([sys.executable, "-m", "kletter_hpc", "--help"])[0] for _ in range(3))
    report("kletter --help, seconds", f"{wall:.2f}", "0.3", wall < 0.3)


if __name__ == "__main__":
    main()
