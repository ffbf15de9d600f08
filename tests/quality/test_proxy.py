import json
import random
import re
import shutil
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kletter_hpc
from benchmarks import proxy as benchmark
from kletter_hpc import KletterError
from kletter_hpc.common.hashing import hash64
from kletter_hpc.stages.quality.scan import Scan
from tests.doubles.text import english, german
from tests.support import jsonl, shared


def kletter(*arguments):
    return subprocess.run([sys.executable, "-m", "kletter_hpc", "proxy", *arguments], capture_output=True, text=True)


def labels(count=150):
    """The more of a text is left in English, the lower its score."""
    rows = []
    for i in range(count):
        words = english(40, i).split(" ")
        cut = random.Random(i).randrange(len(words))
        rows.append(
            {"src": " ".join(words), "mt": " ".join([*map(german, words[:cut]), *words[cut:]]), "score": cut / 40}
        )
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    (folder / "labels.jsonl").write_bytes(jsonl([*labels(), {"src": "Left out.", "mt": "", "score": 0}]))
    for name, options in (("paired", []), ("alone", ["--target-only", "--teacher", "Unbabel/wmt22-cometkiwi-da"])):
        done = kletter("train", folder / "labels.jsonl", "--out", folder / name, *options)
        assert done.returncode == 0 and "1 rows with an empty text" in done.stderr, done.stderr
        assert json.loads(done.stdout)["overall"]["pearson"]["low"] > 0.8
    return folder


@given(st.lists(st.text("abÄä1 .\n-😀", max_size=30), min_size=1, max_size=6))
def test_the_scan_counts_what_plain_python_counts(texts):
    words = [re.findall(r"\w+", text.lower()) for text in texts]
    scan = Scan(texts)
    assert scan.repetition(1)[0].tolist() == list(map(len, words))
    assert scan.repetition(2)[0].tolist() == [max(len(each) - 1, 0) for each in words]
    short = [each for each in words if max(map(len, each), default=0) < 4]  # longer words can share their letter pairs
    assert Scan([" ".join(each) for each in short] or [""]).repetition(1)[1].tolist() == (
        [len(set(each)) for each in short] or [0]
    )


def test_scoring_text_alone_and_empty_text(folder, tmp_path):
    source = english(40, 999)
    (tmp_path / "rows.jsonl").write_bytes(
        jsonl([{"id": 1, "text": german(source)}, {"text": source}, {"text": " "}, b"?"])
    )
    done = kletter("score", folder / "alone", tmp_path / "rows.jsonl", tmp_path / "rows.jsonl")
    good, bad, empty, unreadable, *again = map(json.loads, done.stdout.splitlines())
    assert good["id"] == 1 and good["proxy_score"] > 0.7 > 0.3 > bad["proxy_score"] and again[0] == good
    assert (empty["proxy_score"], unreadable["proxy_score"]) == (0, None) and "empty text" in done.stderr
    assert "has no `src`" in kletter("score", folder / "paired", tmp_path / "rows.jsonl").stderr


def test_a_score_does_not_depend_on_its_neighbours(folder):
    rows = labels(20)
    together = list(kletter_hpc.score(folder / "paired", rows))
    assert together == list(kletter_hpc.score(folder / "paired", *([row] for row in rows)))


def test_the_papers_thresholds_are_only_for_its_teacher(folder):
    def thresholds(name):
        return [
            each["threshold"]
            for each in json.loads((folder / name / "proxy.json").read_bytes())["validation"]["thresholds"]
        ]

    assert thresholds("alone") == [0.5, 0.55, 0.6] != thresholds("paired")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"identifier_digest": "another"}, "was trained with the language identifier"),
        ({"features": ["length"]}, "other features"),
        ({"file_digests": {"score.cbm": "0"}}, "from another proxy"),
        ({"format": 2}, "newer"),
    ],
)
def test_a_mismatch_is_refused(folder, tmp_path, change, message):
    description = shutil.copytree(folder / "paired", tmp_path / "copy") / "proxy.json"
    description.write_text(json.dumps(json.loads(description.read_bytes()) | change))
    with pytest.raises(KletterError, match=message):
        kletter_hpc.score(tmp_path / "copy", labels(1))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*labels(), labels(1)[0] | {"score": float("nan")}], "row 150 of the labels: its score is missing or NaN"),
        (labels(30), "too small"),
        ([row | {"score": 0.5} for row in labels()], "nothing to learn"),
        (
            [row | {"score": random.Random(-i - 7).random()} for i, row in enumerate(labels(), 1000)],
            "has learnt nothing",
        ),
        (
            [
                row | {"score": random.Random(-i).random(), "group": f"{i}.{n}"}
                for i, row in enumerate(labels(60), 99)
                for n in range(5)
            ],
            "has learnt nothing",
        ),
    ],
    ids=["nan", "few", "constant", "noise", "copies in other groups"],
)
def test_labels_that_teach_nothing_give_no_proxy(tmp_path, rows, message):
    with pytest.raises(KletterError, match=message):
        kletter_hpc.train_proxy(rows, tmp_path / "proxy", features="paper")
    assert not (tmp_path / "proxy").exists()


def test_it_beats_the_papers_features_on_real_cometkiwi_scores(tmp_path):
    shared("")
    rows = benchmark.labelled()
    test = [row for row in rows if hash64(row["group"]) % 3 == 0]
    found = {}
    for features in ("paper", "paired"):
        kletter_hpc.train_proxy(
            (row for row in rows if hash64(row["group"]) % 3), tmp_path / features, features=features
        )
        scores = [each["proxy_score"] for each in kletter_hpc.score(tmp_path / features, test)]
        found[features] = benchmark.correlations(test, scores)
    assert found["paired"]["WMT23"] > 0.3 and found["paired"]["MSLC"] > 0.6
    assert all(found["paired"][name] > found["paper"][name] + 0.15 for name in found["paper"])
