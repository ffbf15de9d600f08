"""Measured: both error rates of the checks by kind and language, and their speed. A fastText file may be named."""

import random
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks import damage
from benchmarks.common import data, report
from kletter_hpc.checks.pairs import pair_checker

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
STRONG_SYSTEMS = ("Claude-3.5", "CommandR-plus", "Dubformer", "GPT-4", "ONLINE-B", "TranssionMT", "Unbabel-Tower70B")
# Each language of many_languages, with the one there that is most easily taken for it.
NEIGHBOURS = {
    "de": "nl", "fr": "pt", "nl": "de", "pl": "cs", "cs": "sk", "sk": "cs", "ro": "fr", "fi": "et", "et": "fi",
    "el": "bg", "bg": "ru", "ru": "bg", "ja": "zh", "zh": "ja", "ar": "hi", "hi": "ar", "pt": "fr", "sv": "de",
}  # fmt: skip
KINDS = ("dropped", "repeated", "invented", "left in English", "refusal", "another document", "foreign words")


def verdicts(pairs, target="de", model=None):
    checker = pair_checker("en", target, model)
    return [checker.check(source.strip(), output.strip()) for source, output in pairs]


def faults(pairs, target="de", model=None):
    return [verdict.faults for verdict in verdicts(pairs, target, model)]


def share(found):
    return sum(map(bool, found)) / len(found)


def news_chunks(code, seed=0):
    """Return the same chunks of NTREX in any of its languages."""
    return damage.chunks([(row["en"], row[code]) for row in data("many_languages")], random.Random(seed))


def german_chunks():
    """Return, by name, chunks of WMT's references, which have real paragraphs, and chunks of technical pages."""
    references = [(row["en"], row["de"]) for row in data("parallel_docs") if row["source"] in ("wmt23", "wmt24")]
    pages = [row for row in data("right_pairs") if row["target"] == "de" and row["kind"].endswith("_plain")]
    return {
        "de, WMT": damage.chunks(references),
        "de, technical": damage.chunks(
            [(row["src"], row["mt"]) for row in pages if not row["kind"].startswith("tldr")]
        ),
    }


def damage_found(chunks, code, kinds=KINDS, rounds=1, model=None):
    """Return, for each kind of damage, the share of damaged chunks that have a fault which the undamaged one lacks."""
    rng, found = random.Random(0), {}
    right = [bool(own) for own in faults(map(damage.texts, chunks), code, model)]
    places = [place for place, is_faulted in enumerate(right) if not is_faulted] * rounds
    for kind in kinds:
        others = ((chunks[place], chunks[place - rng.randrange(1, len(chunks))]) for place in places)
        pairs = [(damage.texts(chunk)[0], damage.damaged(kind, chunk, other, code, rng)) for chunk, other in others]
        found[kind] = share(faults(pairs, code, model))
    return found


def neighbour_found(code, model=None):
    return share(faults(map(damage.texts, news_chunks(NEIGHBOURS[code])), code, model))


def number_warnings(chunks, code):
    """Return the shares of right chunks and of chunks with a changed number that have the warning `numbers`."""
    rng, pairs = random.Random(0), list(map(damage.texts, chunks))
    changed = [(pair[0], text) for pair in pairs if (text := damage.with_a_changed_number(*pair, rng))]
    return [share(["numbers" in each.warnings for each in verdicts(own, code)]) for own in (pairs, changed)]


def right_translations():
    """Return sets of right translations by name. Each is a list of (source, translation, language)."""
    sets = defaultdict(list)
    for row in data("right_pairs"):
        name = "awkward pages" if row["source"] == "model-written" else row["kind"].partition("_")[0]
        sets[f"{name}, {'de' if row['target'] == 'de' else 'other languages'}"].append(
            (row["src"], row["mt"], row["target"])
        )
    for row in data("parallel_docs"):
        if row["source"] != "ntrex":
            sets["WMT references, de"] += [(row["en"], row[key], "de") for key in ("de", "de_b") if key in row]
    for code in NEIGHBOURS:
        sets["NTREX news, 18 languages"] += [(row["en"], row[code], code) for row in data("many_languages")]
    documents = defaultdict(list)
    for row in sorted(data("system_outputs_wmt24"), key=lambda row: row["seg"]):
        if row["system"] in STRONG_SYSTEMS:
            documents[row["system"], row["doc_id"]].append(row)
    sets["WMT24's strong systems, de"] = [
        (*("\n".join(row[side] for row in rows) for side in ("src", "mt")), "de")
        for rows in documents.values()
        if not any(row["flags"] for row in rows)
    ]
    return sets


def asked_again(rows, model=None):
    by_language = defaultdict(list)
    for source, translation, code in rows:
        by_language[code].append((source, translation))
    return [own for code, pairs in by_language.items() for own in faults(pairs, code, model)]


def dialects():
    """Yield the name of each language that is close to German, with its NTREX documents and their sources."""
    english = {doc["id"].partition(":")[2]: doc["en"] for doc in data("parallel_docs") if doc["source"] == "ntrex"}
    for code, name in (("gsw", "Swiss German"), ("ltz", "Luxembourgish"), ("nld", "Dutch")):
        rows = [row for row in data("langid_docs") if row["lang"] == code and row["source"] == "ntrex"]
        yield name, [(english[row["id"].split(":", 2)[2]], row["text"]) for row in rows]


def print_damage(model):
    kinds = (*KINDS, "replaced")
    print("Damaged chunks with a fault (target: 95% in German, 90% elsewhere), and chunks with the warning `numbers`")
    print("set | chunks |", " | ".join(kinds), "| another language | numbers, right | numbers, changed")
    for name, chunks in (german_chunks() | {code: news_chunks(code) for code in NEIGHBOURS}).items():
        code = name[:2]
        found = [*damage_found(chunks, code, kinds, 3, model).values(), neighbour_found(code, model)]
        cells = " | ".join(f"{each:.0%}" for each in [*found, *number_warnings(chunks, code)])
        print(f"{name} | {len(chunks)} | {cells}", flush=True)
    for name, pairs in dialects():
        found = share(faults(pairs, "de", model))
        report(f"{name} for German ({len(pairs)})", f"{found:.1%}", ">= 95%", found >= 0.95)


def print_right_translations(model):
    print("\nRight translations that are asked again")
    for name, rows in right_translations().items():
        found = asked_again(rows, model)
        report(f"{name} ({len(rows)})", f"{share(found):.1%}", "<= 2%", share(found) <= 0.02)
    for name, source, output in (
        ("opusmt_web_docs", "src", "mt"),
        ("llm_markdown_docs", "src", "mt"),
        ("parallel_markdown", "en", "de"),
    ):
        found = faults([(row[source], row[output]) for row in data(name)], model=model)
        print(f"{name}: {sum(map(bool, found))} of {len(found)}", dict(Counter(f for own in found for f in own)))


def print_flags(model):
    rows = data("system_outputs_wmt24")
    found = faults([(row["src"], row["mt"]) for row in rows], model=model)
    print(
        f"\n{'WMT24 paragraphs':18}{'flagged':>8}{'any fault':>11}{'this fault':>12}{'found':>8}{'with any flag':>15}"
    )
    for flag, fault in FLAGS.items():
        flagged = [own for row, own in zip(rows, found, strict=True) if flag in row["flags"]]
        named = [row["flags"] for row, own in zip(rows, found, strict=True) if fault in own]
        this = share([fault in own for own in flagged])
        print(f"{fault:18}{len(flagged):8}{share(flagged):11.0%}{this:12.0%}{len(named):8}{share(named):15.0%}")


def print_long_lines(model):
    """Time one line of real sentences with its translation, and one whose translation has nothing to do with it."""
    rng = random.Random(0)
    sentences = [
        pair for chunk in damage.chunks((row["en"], row["de"]) for row in data("many_languages")) for pair in chunk
    ]
    for name in ("a translation", "unrelated text"):
        seconds = []
        for megabytes in (1, 10):
            source, output = map(list, zip(*rng.choices(sentences, k=megabytes * 8000), strict=True))
            if name == "unrelated text":
                rng.shuffle(output)
            began = time.process_time()
            faults([(" ".join(source), " ".join(output))], model=model)
            seconds.append(time.process_time() - began)
        ratio = seconds[1] / seconds[0]
        report(f"{name}: a line of 10 MB ({seconds[1]:.1f} s) against 1 MB", f"x{ratio:.1f}", "x13", ratio < 13)


def main(model=None):
    print_damage(model)
    print_right_translations(model)
    print_flags(model)
    print()
    print_long_lines(model)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
