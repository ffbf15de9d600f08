"""Both error rates on public translations. `benchmarks.checks` has them for every language."""

import pytest

from benchmarks import checks as benchmark
from tests.support import shared


@pytest.fixture(autouse=True)
def public_data():
    shared("")


def test_damage_is_found_in_german():
    chunks = benchmark.german_chunks()["de, WMT"]
    assert min((found := benchmark.damage_found(chunks, "de")).values()) >= 0.95, found


@pytest.mark.parametrize("code", ["pl", "ja"])
def test_damage_and_a_neighbouring_language_are_found_elsewhere(code):
    assert min((found := benchmark.damage_found(benchmark.news_chunks(code), code)).values()) >= 0.9, found
    assert benchmark.neighbour_found(code) >= 0.9


def test_close_relatives_do_not_pass_for_german():
    for name, pairs in benchmark.dialects():
        assert benchmark.share(benchmark.faults(pairs)) >= 0.95, name


def test_right_translations_are_seldom_asked_again():
    sets = benchmark.right_translations()
    for name in ("WMT references, de", "NTREX news, 18 languages", "WMT24's strong systems, de"):
        assert benchmark.share(benchmark.asked_again(sets[name][::3])) <= 0.02, name


def test_the_warning_about_numbers_means_a_changed_number():
    rates = [benchmark.number_warnings(benchmark.news_chunks(code), code) for code in ("de", "fr", "cs", "zh", "hi")]
    right, changed = (sum(column) / len(column) for column in zip(*rates, strict=True))
    assert right < 0.05 and changed > 0.85
