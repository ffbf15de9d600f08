from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc.teachers.windows import WindowCutter, weighted_score
from tests.doubles.text import english
from tests.support import read_zst, shared


def aligner(tokenizer, limit=300):
    return WindowCutter(tokenizer, lambda source, target: source + target <= limit, 1.17)


@given(st.integers(1, 400), st.integers(1, 400), st.sampled_from([".", "", "\n"]))
def test_windows_fit_and_cover_both_sides(tokenizer, source_words, target_words, stop):
    source, target = (english(words, words).replace(".", stop) for words in (source_words, target_words))
    windows = aligner(tokenizer, 80).windows(source, target)
    for side, text in enumerate((source, target)):
        assert "".join("".join(window[side] for window in windows).split()) == "".join(text.split())
    assert all(sum(tokenizer.count_each(window)) <= 80 for window in windows if all(window))


def test_real_translations_align_without_their_lines_and_a_gap_counts(tokenizer):
    docs = [doc for doc in read_zst(shared("parallel_docs.jsonl.zst")) if doc["en"].count("\n") > 15][:30]

    def covered(drop):
        shares = []
        for doc in docs:
            lines = doc["de"].split("\n")
            kept = lines[: len(lines) // 2] + lines[len(lines) // 2 + int(drop * len(lines)) :]
            windows = aligner(tokenizer).windows(doc["en"].replace("\n", " "), " ".join(kept))
            shares.append(weighted_score(windows, iter([1.0] * len(windows))))
        return sum(shares) / len(shares)

    assert covered(0) > 0.99
    assert 0.65 < covered(0.3) < 0.85
