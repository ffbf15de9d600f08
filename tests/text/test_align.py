import random
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import checks as benchmark
from benchmarks import damage
from kletter_hpc.text.align import Measured, align
from kletter_hpc.text.languages import language, length_ratio
from tests.doubles.text import english, german
from tests.support import shared

PIECES = st.sampled_from(
    [
        "word ",
        "A sentence. ",
        "Ein Satz! ",
        "\n",
        "\n\n",
        "\r\n",
        " ",
        "这是一句话。",
        "12.5 ",
        "…",
        "\u2028",
        "🙂",
    ]
)
TEXTS = st.lists(PIECES, max_size=120).map("".join)


def aligned(source, target, ratio=1.1):
    return align(Measured(source), Measured(target), ratio)


@settings(max_examples=150)
@given(TEXTS, TEXTS)
def test_the_pairs_cover_any_two_texts_once_and_in_order(source, target):
    pairs = aligned(source, target)
    for text, spans in ((source, [pair.source for pair in pairs]), (target, [pair.target for pair in pairs])):
        assert all(before[1] <= after[0] for before, after in pairwise(spans))
        assert "".join("".join(text[start:end] for start, end in spans).split()) == "".join(text.split())


def test_lines_that_plainly_match_are_paired_without_a_search():
    source = english(1500)
    pairs = aligned(source, german(source))
    assert all(pair.evidence is None for pair in pairs)
    assert all(german(source[slice(*pair.source)]) == german(source)[slice(*pair.target)] for pair in pairs)


@pytest.mark.parametrize("code", ["de", "fi", "ru", "hi", "ar", "ja"])
def test_merged_and_split_lines_are_still_matched(code):
    shared("")
    rng, right, cuts = random.Random(0), 0, 0
    for chunk in benchmark.news_chunks(code)[:8]:
        source, translation = damage.texts(chunk)
        # Reflowing swaps a space for a line break or back, so the offsets stay as they are.
        pairs = aligned(source, damage.reflowed(translation, rng), length_ratio(language("en"), language(code)))
        for pair in pairs:
            right += source.count("\n", 0, pair.source[0]) == translation.count("\n", 0, pair.target[0])
        cuts += len(pairs)
    assert cuts > 100 and right >= 0.97 * cuts
