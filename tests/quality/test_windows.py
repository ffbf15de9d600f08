from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc.common import hub
from kletter_hpc.teachers.server import batches
from kletter_hpc.teachers.windows import WindowCutter, combine
from kletter_hpc.text.tokens import load_counter
from tests.doubles.text import english, german
from tests.support import read_zst, shared


def aligner(tokenizer, limit=300):
    return WindowCutter(tokenizer, lambda source, target: source + target <= limit, 1.17)


@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([".", "", "\n"]))
def test_windows_fit_and_cover_both_sides(tokenizer, source_words, target_words, stop):
    source, target = (english(words, words).replace(".", stop) for words in (source_words, target_words))
    windows = aligner(tokenizer, 80).windows(source, target)
    for side, text in enumerate((source, target)):
        assert "".join("".join(window[side] for window in windows).split()) == "".join(text.split())
    assert all(len(window.source_ids + window.target_ids) <= 80 for window in windows if all(window))


def test_real_translations_align_without_their_lines_and_a_gap_counts(tokenizer):
    docs = [doc for doc in read_zst(shared("parallel_docs.jsonl.zst")) if doc["en"].count("\n") > 15][:30]

    def covered(drop):
        shares = []
        for doc in docs:
            lines = doc["de"].split("\n")
            kept = lines[: len(lines) // 2] + lines[len(lines) // 2 + int(drop * len(lines)) :]
            windows = aligner(tokenizer).windows(doc["en"].replace("\n", " "), " ".join(kept))
            shares.append(combine([window.shape for window in windows], iter([1.0] * len(windows))).mean)
        return sum(shares) / len(shares)

    assert covered(0) > 0.99
    assert 0.65 < covered(0.3) < 0.85


@pytest.mark.parametrize("name", ["FacebookAI/xlm-roberta-base", "google-t5/t5-small"])
def test_windows_are_even_and_have_the_tokens_of_their_text(name):
    counter = load_counter(hub.resolve(name, Path.cwd()).path)
    cutter = WindowCutter(counter, lambda source, target: source + target <= 500, 1.17)
    pairs = [(row["src"], row["mt"]) for row in read_zst(shared("right_pairs.jsonl.zst"))[::12]]
    for window in (window for pair in pairs for window in cutter.windows(*pair) if all(window)):
        assert counter.encode_each(window[:2]) == [window.source_ids, window.target_ids]
    for words in range(200, 900, 70):
        windows = cutter.windows(text := english(words), german(text))
        assert min(len(window.source_ids + window.target_ids) for window in windows) > 120


@given(st.lists(st.integers(10, 500), min_size=1, max_size=300))
def test_batches_hold_every_window_once_and_little_padding(lengths):
    groups = list(batches(lengths, 2048, -1))
    assert sorted(number for group in groups for number in group) == list(range(len(lengths)))
    for group in groups:
        padded = len(group) * lengths[group[0]]
        assert padded <= 2048 and sum(lengths[number] for number in group) >= 0.9 * padded - 2048 / 4
