"""Measured: the teacher beside COMET's own `predict`, the speed of cutting windows, and the teacher stage's memory.

Both sides get the same windows of real translations, the same device, and one checkpoint in COMETKiwi's layout. It has
XLM-R large's trained weights and a random head. Loading is not timed, and our side includes tokenizing.
"""

import json
import os
import random
import subprocess
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.common import data, measure, report, scratch_project
from kletter_hpc import load_config
from kletter_hpc.common import hub
from kletter_hpc.stages.resolve import resolve
from kletter_hpc.teachers import comet, start_teacher
from kletter_hpc.teachers.windows import WindowCutter
from kletter_hpc.text.align import Measured, align
from kletter_hpc.text.tokens import load_counter
from tests.doubles.endpoint import Endpoint
from tests.doubles.teacher import install
from tests.doubles.text import documents
from tests.support import COMET_PYTHON, ROOT, jsonl

RATIO = 1.17
ENCODER = "FacebookAI/xlm-roberta-large"
CPU_WINDOWS, GPU_WINDOWS = 60, 20_000


def translations():
    """Return whole documents by WMT24's strong systems, and by the models of two web sites."""
    systems = {"GPT-4", "Claude-3.5", "ONLINE-B", "Unbabel-Tower70B", "Gemini-1.5-Pro"}
    docs = {}
    for row in sorted(data("system_outputs_wmt24"), key=lambda row: row["seg"]):
        if row["system"] in systems:
            docs.setdefault((row["doc_id"], row["system"]), []).append((row["src"], row["mt"]))
    news = [tuple("\n".join(side) for side in zip(*lines, strict=True)) for lines in docs.values()]
    web = [(row["src"], row["mt"]) for name in ("llm_markdown_docs", "translated_web_docs") for row in data(name)]
    return {"WMT24 documents": news, "web pages": web}


def cutter():
    return WindowCutter(load_counter(hub.resolve(ENCODER, Path.cwd()).path), comet.fits, RATIO)


def cutting():
    for name, docs in translations().items():
        windows_of, megabytes = cutter().windows, sum(len(text.encode()) for _, text in docs) / 1e6
        windows_of(*max(docs, key=lambda pair: len(pair[0])))
        began = time.process_time()
        for pair in docs:
            windows_of(*pair)
        rate = megabytes / (time.process_time() - began)
        began = time.process_time()
        for source, text in docs:
            align(Measured(source), Measured(text), RATIO, 750, finest=True)
        alone = megabytes / (time.process_time() - began)
        report(f"aligning {name}, MB of German per CPU-s", f"{alone:.1f}", "5", alone >= 5)
        report("  cutting them into windows, with tokenizing both sides", f"{rate:.1f}")


def peer(*arguments):
    command = [COMET_PYTHON, "-P", ROOT / "benchmarks" / "peer_comet.py", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def beside_comet(project, count, environment):
    windows_of = cutter().windows
    distinct = [w for docs in translations().values() for pair in docs for w in windows_of(*pair) if all(w)]
    windows = random.Random(0).choices(distinct, k=count)
    pairs, tokens = [w[:2] for w in windows], sum(len(w.source_ids) + len(w.target_ids) + 4 for w in windows)
    (project.folder / "pairs.json").write_text(json.dumps(pairs))
    with patch.dict(os.environ, environment):
        seconds, theirs = json.loads(peer("predict", project.folder / "model", project.folder / "pairs.json"))
        with closing(start_teacher(resolve(load_config(project.config)).teacher_setup)) as teacher:
            list(teacher.score([[pair] for pair in pairs[:2]]))
            began = time.monotonic()
            ours = [score.mean for score in teacher.score([pair] for pair in pairs)]
            our_seconds = time.monotonic() - began
    return tokens / our_seconds, tokens / seconds, np.array(ours), np.array(theirs)


def speed():
    on_gpu = not subprocess.run([COMET_PYTHON, "-c", "import torch; exit(not torch.cuda.is_available())"]).returncode
    with scratch_project() as project:
        peer("build", project.folder / "model", hub.resolve(ENCODER, Path.cwd(), weights=True).path)
        project.set(quality={"model": "model", "python": str(COMET_PYTHON), "processes": 1}).write(documents(1))
        rate, peer_rate, ours, theirs = beside_comet(project, GPU_WINDOWS if on_gpu else CPU_WINDOWS, {})
        target, pearson, error = 4 if on_gpu else 2.5, np.corrcoef(ours, theirs)[0, 1], abs(ours - theirs).mean()
        report(f"teacher on the {'GPU' if on_gpu else 'CPU'}, tokens/s", f"{rate:,.0f}")
        report("COMET's predict, tokens/s", f"{peer_rate:,.0f}")
        report("ratio", f"x{rate / peer_rate:.2f}", f"x{target}", rate >= target * peer_rate)
        report("Pearson with predict", f"{pearson:.5f}", "0.999", pearson >= 0.999)
        report(f"mean error, where scores vary by {theirs.std():.4f}", f"{error:.5f}", "0.003", error < 0.003)
        if not on_gpu:
            rate, peer_rate, _, _ = beside_comet(project, CPU_WINDOWS // 4, {"ONEDNN_MAX_CPU_ISA": "AVX2"})
            report("ratio on a CPU without bfloat16", f"x{rate / peer_rate:.2f}", "x1", rate >= peer_rate)


def memory():
    endpoint, block, peaks = Endpoint(), documents(2000, words=200), []
    for times in (1, 10):
        with scratch_project(endpoint.url) as project:
            install(project).set(quality={"documents": 500, "scorer": "teacher"}, engine={"concurrency": 256})
            project.write(jsonl(block) * times)
            project.run(until="proxy")
            endpoint.calls.clear()
            peaks.append(measure(project.command("run", "--until", "teacher"))[2])
    growth = peaks[1] / peaks[0]
    report(f"peak memory of the stage ({peaks[0]:.0f} MB), tenfold shard", f"x{growth:.2f}", "x1.15", growth <= 1.15)


if __name__ == "__main__":
    cutting()
    memory()
    speed()
