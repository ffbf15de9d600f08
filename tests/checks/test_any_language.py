"""Checks that need no word list."""

import pytest

from kletter_hpc.checks import Checker
from kletter_hpc.text.languages import language
from tests.doubles.text import english, german

EU = "bg cs da de el en es et fi fr ga hr hu it lt lv mt nl pl pt ro sk sl sv".split()
OTHER_SCRIPTS = "ar he hi ja ko ru th uk zh".split()
EN = "The town has opened a new library next to the station, and children can borrow books there for free."
DE = "Die Stadt hat neben dem Bahnhof eine neue Bibliothek eröffnet, und Kinder können dort kostenlos Bücher leihen."


def check(source, output, target="de", **options):
    return Checker(language("en"), language(target), **options).check(source, output)


def sentences(code):
    return " ".join(language(code).probes[:2])


@pytest.mark.parametrize("code", [code for code in EU + OTHER_SCRIPTS if code != "en"])
def test_each_language_passes_as_itself_and_fails_as_another(code):
    assert check(sentences("en"), sentences(code), code).faults == []
    assert check(sentences("en"), sentences("en"), code).faults == ["copied_source"]
    for other in {"hu", "fr", "ru", "zh"} - {code}:
        assert "wrong_language" in check(sentences("en"), sentences(other), code).faults, other


@pytest.mark.parametrize("foreign", ["非常重要", "библиотека", "المكتبة", "도서관"])
def test_a_foreign_script_is_a_sure_fault_unless_the_source_has_it(foreign):
    [flaw] = check(EN, DE.replace("neue", foreign)).flaws
    assert flaw.sure == ["foreign_script"]
    assert check(f"{EN} Its sign says {foreign}.", f"{DE} Auf dem Schild steht {foreign}.").faults == []


def test_a_greek_letter_is_a_symbol():
    assert check(f"{EN} The angle alpha is small.", f"{DE} Der Winkel α ist klein.").faults == []


def test_a_page_in_a_third_language_that_comes_back_unchanged_is_a_sure_fault():
    [flaw] = check(sentences("fi"), sentences("fi")).flaws
    assert flaw.sure == ["copied_source"]


def test_the_control_tokens_are_those_of_the_tokenizer():
    output = f"{DE}[e~["
    assert check(EN, output).faults == []
    assert check(EN, output, control_tokens=["[e~["]).faults == ["leaked_prompt"]


@pytest.mark.parametrize(
    ("kept", "changed", "fault"),
    [
        ("[x](../guide/first-steps.md)", "[x](../anleitung/erste-schritte.md)", "lost_url"),
        ("help@example.org", "hilfe@example.org", "lost_url"),
        ('<span class="note">x</span>', '<span class="notiz">x</span>', "lost_protected"),
        ("{{ user.name }}", "{{ benutzer.name }}", "lost_protected"),
        ("{count}", "{anzahl}", "lost_protected"),
        ("%(name)s", "Name", "lost_protected"),
    ],
)
def test_link_targets_tags_variables_and_addresses_must_survive(kept, changed, fault):
    assert check(f"{EN} {kept}", f"{DE} {kept}").faults == []
    assert check(f"{EN} {kept}", f"{DE} {changed}").faults == [fault]


@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        ("It cost 1,250,000.50 euros.", "Sie kostete 1 250 000,50 Euro.", "Sie kostete 1 350 000,50 Euro."),
        ("It shuts at 7:30 p.m.", "Sie schließt um 19:30 Uhr.", "Sie schließt um 18:30 Uhr."),
        ("It is open 6-8 p.m.", "Sie ist von 18 bis 20 Uhr offen.", "Sie ist von 17 bis 20 Uhr offen."),
        ("It is 25 miles away.", "Sie ist 40 km entfernt.", "Sie ist 35 Meilen entfernt."),
        ("It has 12 rooms.", "Sie hat zwölf Räume.", "Sie hat 21 Räume."),
        ("It opened on May 3, 2019.", "Sie öffnete am 3.5.2019.", "Sie öffnete am 3. Mai 2018."),
    ],
)
def test_only_a_changed_number_gets_the_warning(source, right, wrong):
    assert check(f"{EN} {source}", f"{DE} {right}").warnings == []
    assert check(f"{EN} {source}", f"{DE} {wrong}").warnings == ["numbers"]


def test_a_model_that_writes_tersely_is_judged_by_its_own_ratio():
    def terse(text, share):
        return " ".join(
            word[: round(len(word) * share)] + word[-1] * (word[-1] == ".") for word in german(text).split()
        )

    checker, source = Checker(language("en"), language("de")), " ".join(english(400).split())
    assert "omission" in checker.check(source, terse(source, 0.8)).faults
    for seed in range(1, 400):
        checker.check(short := " ".join(english(25, seed).split()), terse(short, 0.9), learn=True)
    assert not any(flaw.sure for flaw in checker.check(source, terse(source, 0.8)).flaws)
    assert "omission" in checker.check(source, terse(source[: len(source) // 2], 0.8)).faults
