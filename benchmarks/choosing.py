"""Measured: choosing a corpus's rows and preparing them, beside datatrove's exact deduplication of the same files.

The texts are real web pages, each made distinct by a number. Every tool is one process, start-up included. Ours runs in
the base environment if there is one, as the CPU stages do on a cluster.
"""

import random
import shutil
import sys
from compression import zstd

from benchmarks.common import data, measure, report, scratch_project
from kletter_hpc.common import hub
from tests.doubles.text import english
from tests.support import ROOT, SMOLLM, jsonl

BASE_PYTHON = ROOT / ".venv-base" / "bin" / "python"
FILES = 8
CHOICE = {"where": {"int_score": {"min": 2}}, "deduplicate": True}


def write_corpus(project, texts, rows, duplicate_share):
    """Write shuffled rows, a fifth of which fail the filter, and return the megabytes of their text."""
    rng, distinct, characters = random.Random(0), round(rows * (1 - duplicate_share)), 0
    numbers = [*range(distinct), *rng.choices(range(distinct), k=rows - distinct)]
    rng.shuffle(numbers)
    for file in range(FILES):
        docs = [
            {
                "id": f"{file}-{place}",
                "text": f"{n}. {texts[n % len(texts)]}",
                "int_score": 1 + n % 5,
                "dump": "2026-51",
            }
            for place, n in enumerate(numbers[file::FILES])
        ]
        characters += sum(len(doc["text"].encode()) for doc in docs)
        project.write(zstd.compress(jsonl(docs)), f"{file}.jsonl.zst")
    return characters / 1e6


def ours(project, choice):
    shutil.rmtree(project.out, ignore_errors=True)
    project.settings["input"] = {"paths": ["data"]} | choice
    project.set(engine={"tokenizer": str(hub.resolve(SMOLLM, project.folder).path)})
    python = str(BASE_PYTHON) if BASE_PYTHON.exists() else sys.executable
    return measure([python, *project.command("run", "--until", "index")[1:]])[1:]


def main():
    pages = [row["text"] for row in data("english_docs") if row["source"] not in ("book", "d2l", "rustbook")]
    for name, share in (("72% duplicates, as in FineWeb-Edu", 0.72), ("4% duplicates", 0.04)):
        with scratch_project() as project:
            megabytes = write_corpus(project, pages, 200_000, share)
            print(f"200,000 web pages, {megabytes:.0f} MB, {name}")
            rate = megabytes / ours(project, CHOICE)[0]
            peer = megabytes / measure([sys.executable, "-m", "benchmarks.peer_deduplication", str(project.folder)])[1]
            report("  filter, deduplicate and prepare, MB per CPU-second", f"{rate:.0f}", "20", rate >= 20)
            report("  datatrove, which counts no tokens", f"{peer:.0f}")
            report("  ratio", f"x{rate / peer:.2f}", "x2", rate >= 2 * peer)
            report("  with a token budget too", f"{megabytes / ours(project, CHOICE | {'max_tokens': 10**7})[0]:.0f}")
    peaks, short = [], [english(12, seed) for seed in range(1000)]
    for rows in (200_000, 2_000_000):
        with scratch_project() as project:
            write_corpus(project, short, rows, 0.3)
            peaks.append(ours(project, CHOICE | {"sample": 0.9, "max_tokens": 5 * rows})[1])
    growth = peaks[1] / peaks[0]
    report(f"peak memory ({peaks[0]:.0f} MB), 2M rows against 200,000", f"x{growth:.2f}", "x1.15", growth <= 1.15)


if __name__ == "__main__":
    main()
