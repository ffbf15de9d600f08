"""Measured: the proxy against real CometKiwi scores, by cross-validation over documents, and its speed."""

import tempfile
import time
from pathlib import Path

import numpy as np

import kletter_hpc
from benchmarks.common import data, report
from kletter_hpc.common.hashing import hash64
from kletter_hpc.stages.quality.proxy import Proxy
from kletter_hpc.text.signals import pair_signals

FOLDS = 5
TARGETS = {"paper": (None, None), "target-only": (None, None), "paired": (0.45, 0.70)}


def labelled():
    sets = {name: data(f"system_outputs_{name}") for name in ("wmt23", "mslc")}
    return [
        row | {"score": row["cometkiwi"], "set": name}
        for name, rows in sets.items()
        for row in rows
        if "cometkiwi" in row
    ]


def correlations(rows, predicted):
    teacher, sets = np.array([row["score"] for row in rows]), np.array([row["set"] for row in rows])
    subsets = {"WMT23": sets == "wmt23", "MSLC": sets == "mslc"}
    return {name: np.corrcoef(teacher[own], np.array(predicted)[own])[0, 1] for name, own in subsets.items()}


def german_documents():
    return [row["text"] for row in data("langid_docs") if row["source"] == "fineweb2"]


def megabytes_per_cpu_second(score, texts):
    began = time.process_time()
    for start in range(0, len(texts), 50):
        score(texts[start : start + 50])
    return sum(len(text.encode()) for text in texts) / 1e6 / (time.process_time() - began)


def main():
    rows, texts = labelled(), german_documents()
    for features, targets in TARGETS.items():
        with tempfile.TemporaryDirectory() as scratch:
            held_out, predicted = [], []
            for fold in range(FOLDS):
                folder, test = Path(scratch) / str(fold), [row for row in rows if hash64(row["group"]) % FOLDS == fold]
                kletter_hpc.train_proxy(
                    (row for row in rows if hash64(row["group"]) % FOLDS != fold), folder, features=features
                )
                held_out += test
                predicted += [result["proxy_score"] for result in kletter_hpc.score(folder, test)]
            proxy = Proxy(folder, None)
        for (name, value), target in zip(correlations(held_out, predicted).items(), targets, strict=True):
            report(f"{features}: Pearson, {name}", f"{value:.3f}", target, target and value >= target)
        signals = pair_signals(texts[0], texts[0])
        rate = megabytes_per_cpu_second(lambda batch: proxy.score(batch, [signals] * len(batch)), texts * 20)  # noqa: B023
        report(f"{features}: MB per CPU-second, web documents", f"{rate:.1f}", "5", rate >= 5)


if __name__ == "__main__":
    main()
