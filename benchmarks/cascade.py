"""Measured: escalating from one WMT23 system to another, judged by their real CometKiwi scores.

The best-scoring system stands for the large model. The worst and the median one stand for the draft model. As in a
run, the proxy learns from drafts alone, and it scores only documents that it has not seen. A teacher that picks and
scores flatters itself, so its picks are also scored by GEMBA, a GPT-4 judge whose best score is 0.
"""

from collections import defaultdict

import numpy as np

from benchmarks.common import data
from kletter_hpc.common.hashing import hash64
from kletter_hpc.experiments.redo.escalation import better_by, escalated
from kletter_hpc.stages.quality.proxy import Extractor
from kletter_hpc.stages.quality.train import Label, predict_held_out
from kletter_hpc.text.signals import pair_signals

SHARES = (0, 0.1, 0.2, 0.3, 0.5, 1)


def curve(drafts, strongs):
    def signals(row):
        return pair_signals(row["src"], row["mt"])

    labels = [Label(row["mt"], signals(row), row["cometkiwi"], [hash64(row["group"])]) for row in drafts]
    others = [(row["mt"], signals(row)) for row in strongs]
    judged = np.array(predict_held_out(labels, others, Extractor("paired", "en", "de", None)))
    draft, strong = (np.array([row["cometkiwi"] for row in rows]) for rows in (drafts, strongs))
    sizes, kept = np.array([len(row["src"]) for row in drafts], float), better_by(*judged.T, draft, strong)

    def mean(scores):
        return np.average(scores, weights=sizes)

    print(f"{drafts[0]['system']} to {strongs[0]['system']} ({mean(strong):.3f} alone), {len(draft)} paragraphs")
    print("share  by the proxy  at random  by the teacher   GEMBA: by the teacher, at random")
    draft_gemba, strong_gemba = (np.array([row["gemba_mqm"] for row in rows]) for rows in (drafts, strongs))
    kept_gemba = better_by(draft, strong, draft_gemba, strong_gemba)
    for share in SHARES:
        by_proxy = mean(escalated(draft, kept, judged[:, 0], sizes, share))
        by_teacher = mean(escalated(draft, np.maximum(draft, strong), draft, sizes, share))
        print(
            f"{share:5.0%}{by_proxy:14.3f}{(1 - share) * mean(draft) + share * mean(kept):11.3f}{by_teacher:16.3f}",
            end="",
        )
        picked = mean(escalated(draft_gemba, kept_gemba, draft, sizes, share))
        print(f"{picked:24.2f}{(1 - share) * mean(draft_gemba) + share * mean(kept_gemba):11.2f}")


def main():
    systems = defaultdict(dict)
    for row in data("system_outputs_wmt23"):
        if "cometkiwi" in row and "gemba_mqm" in row and row["system"] != "refA" and row["mt"].strip():
            systems[row["system"]][row["doc_id"], row["seg"]] = row
    ranked = sorted(systems.values(), key=lambda rows: np.mean([row["cometkiwi"] for row in rows.values()]))
    for draft in (ranked[0], ranked[len(ranked) // 2]):
        both = sorted(draft.keys() & ranked[-1].keys())
        curve([draft[key] for key in both], [ranked[-1][key] for key in both])


if __name__ == "__main__":
    main()
