"""Measured: how far each scorer agrees with CometKiwi and with people, within one strong WMT23 system at a time.

The proxy is cross-validated by document. The similarity teacher is run here. The scores of CometKiwi, MetricX-23 and
the GPT-4 judge GEMBA are those that the WMT23 metrics task has published.
"""

import tempfile
from pathlib import Path

import numpy as np

import kletter_hpc
from benchmarks.common import data
from kletter_hpc.common.hashing import hash64

FOLDS = 5
SCORERS = ("cometkiwi", "metricx23_qe", "gemba_mqm", "similarity", "proxy")


def add_proxy_scores(rows):
    labels = [row | {"score": row["cometkiwi"]} for row in rows]
    with tempfile.TemporaryDirectory() as scratch:
        for fold in range(FOLDS):
            folder, test = Path(scratch) / str(fold), [row for row in rows if hash64(row["group"]) % FOLDS == fold]
            kletter_hpc.train_proxy((row for row in labels if hash64(row["group"]) % FOLDS != fold), folder)
            for row, result in zip(test, kletter_hpc.score(folder, test), strict=True):
                row["proxy"] = result["proxy_score"]


def pearson(rows, first, second):
    return np.corrcoef([(row[first], row[second]) for row in rows if first in row and second in row], rowvar=False)[
        0, 1
    ]


def main():
    rows = [row for row in data("system_outputs_wmt23") if "cometkiwi" in row and row["mt"].strip()]
    add_proxy_scores(rows)
    strong = sorted({row["system"] for row in rows if row["system"].startswith(("GPT4", "ONLINE"))})
    needed = [row for row in rows if row["system"] in strong or "human_esa" in row]
    for row, result in zip(needed, kletter_hpc.score_pairs(needed, teacher="similarity"), strict=True):
        row["similarity"] = result["teacher_score"]
    rated = sum("human_esa" in row for row in rows)
    print(f"Pearson, as the mean (and range) over {len(strong)} strong systems; {rated:,} paragraphs have ESA scores")
    print(f"{'scorer':14}{'with CometKiwi':>24}{'with ESA':>24}{'with ESA, all systems':>24}")
    for scorer in SCORERS:
        cells = []
        for other in ("cometkiwi", "human_esa"):
            values = [pearson([row for row in rows if row["system"] == name], scorer, other) for name in strong]
            cells.append(f"{np.mean(values):.2f} ({min(values):.2f} to {max(values):.2f})")
        print(f"{scorer:14}{cells[0]:>24}{cells[1]:>24}{pearson(rows, scorer, 'human_esa'):24.2f}")


if __name__ == "__main__":
    main()
