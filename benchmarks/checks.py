"""Measured: what the checks find in the public data sets, and how fast they are. An argument names a fastText file."""

import random
import sys
import time
from collections import Counter
from pathlib import Path

from benchmarks.common import data, report
from kletter_hpc.checks.pairs import pair_checker
from kletter_hpc.common import hub
from kletter_hpc.text.tokens import load_tokenizer

# The rule-made flags of system_outputs_wmt24, and the fault that each should be.
FLAGS = {
    "refusal": "refusal",
    "commentary": "commentary",
    "loop": "loop",
    "empty": "empty",
    "prompt_leak": "leaked_prompt",
    "wrong_language": "wrong_language",
    "copied_source": "copied_source",
    "too_short": "omission",
    "too_long": "addition",
}


def faults(pairs, target="de", model=None):
    checker = pair_checker("en", target, model)
    return [checker.check(source.strip(), output.strip()).faults for source, output in pairs]


def share(found):
    return sum(map(bool, found)) / len(found)


def halved(text, rng):
    half = len(text) // 2
    start = rng.choice([0, half // 2, half])
    return text[:start] + text[start + half :]


def cases():
    """Name, pairs, target language, and the share of faults: at least this or, if it is under a half, at most."""
    docs, rng = data("parallel_docs"), random.Random(0)
    english = {doc["id"].partition(":")[2]: doc["en"] for doc in docs if doc["source"] == "ntrex"}
    outputs = data("system_outputs_wmt24")
    for flag in ("refusal", "commentary", "loop", "empty"):
        yield f"WMT24 {flag}", [(row["src"], row["mt"]) for row in outputs if flag in row["flags"]], "de", 0.9
    yield "half of a document dropped", [(doc["en"], halved(doc["de"], rng)) for doc in docs], "de", 0.9
    yield "Spanish for German", [(doc["en"], doc["es"]) for doc in docs if "es" in doc], "de", 0.9
    for code, name in (("gsw", "Swiss German"), ("ltz", "Luxembourgish"), ("nld", "Dutch")):
        rows = [row for row in data("langid_docs") if row["lang"] == code and row["source"] == "ntrex"]
        yield f"{name} for German", [(english[row["id"].split(":", 2)[2]], row["text"]) for row in rows], "de", 0.9
    for code in ("de", "fr", "es", "it"):
        pairs = [(doc["en"], doc[key]) for doc in docs for key in (code, f"{code}_b") if key in doc]
        yield f"human translations, documents, {code}", pairs, code, 0.005
    for code in ("de", "es"):
        sides = [
            (doc["en"], doc[key])
            for doc in docs
            if doc["source"] == "wmt24"
            for key in (code, f"{code}_b")
            if key in doc
        ]
        pairs = [pair for en, other in sides for pair in zip(en.split("\n"), other.split("\n"), strict=True)]
        yield f"human translations, WMT24 paragraphs, {code}", pairs, code, 0.01


def main(model=None):
    for name, pairs, target, bound in cases():
        found = share(faults(pairs, target, model))
        goal, met = (f">= {bound:.0%}", found >= bound) if bound > 0.5 else (f"<= {bound:.1%}", found <= bound)
        report(f"{name} ({len(pairs)})", f"{found:.1%}", goal, met)

    rows = data("system_outputs_wmt24")
    found = faults([(row["src"], row["mt"]) for row in rows], model=model)
    print(
        f"\n{'against the flags':18}{'flagged':>8}{'any fault':>11}{'this fault':>12}{'found':>8}{'with any flag':>15}"
    )
    for flag, fault in FLAGS.items():
        flagged = [own for row, own in zip(rows, found, strict=True) if flag in row["flags"]]
        named = [row["flags"] for row, own in zip(rows, found, strict=True) if fault in own]
        this = share([fault in own for own in flagged])
        print(f"{fault:18}{len(flagged):8}{share(flagged):11.0%}{this:12.0%}{len(named):8}{share(named):15.0%}")

    print()
    for name, source, output in (("llm_markdown_docs", "src", "mt"), ("parallel_markdown", "en", "de")):
        found = faults([(row[source], row[output]) for row in data(name)], model=model)
        print(f"{name}: {sum(map(bool, found))} of {len(found)}", dict(Counter(f for own in found for f in own)))

    pairs = [(doc["en"], doc["de"]) for doc in data("parallel_docs")]
    tokenizer = load_tokenizer(hub.resolve("FacebookAI/xlm-roberta-base", Path.cwd()).path)  # as frugal as Qwen's
    tokens, began = sum(tokenizer.count_each([output for _, output in pairs])), time.process_time()
    faults(pairs, model=model)
    rate = tokens / (time.process_time() - began)
    report("\noutput tokens per CPU-second", f"{rate:,.0f}", "80,000", rate >= 80_000)
    seconds = []
    for megabytes in (1, 10):
        line = [
            " ".join(random.choices(" ".join(side).split(), k=megabytes * 160_000)) for side in zip(*pairs, strict=True)
        ]
        began = time.process_time()
        faults([line], model=model)
        seconds.append(time.process_time() - began)
    report(
        f"a line of 10 MB ({seconds[1]:.1f} s) against one of 1 MB",
        f"x{seconds[1] / seconds[0]:.1f}",
        "x13",
        seconds[1] < 13 * seconds[0],
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
