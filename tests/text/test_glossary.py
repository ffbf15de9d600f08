import pytest

from kletter_hpc import KletterError
from kletter_hpc.text.glossary import Term, count_followed, read_glossary
from kletter_hpc.text.languages import language


def read(tmp_path, content, source="en", target="de-AT"):
    (path := tmp_path / "terms.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_glossary(path, language(source), language(target))


@pytest.mark.parametrize(
    "content",
    [
        'en,de,fr\n"nuts, salted",Salznüsse,\nbox,,boîte\n',
        '\ufeffsep=;\r\n\r\n"FR";"DE";"EN"\r\n;Salznüsse ;nuts, salted\r\n;;\r\n',
        "English\tde_AT\rnuts, salted\tSalznüsse\rnuts, salted\tSalznüsse",
    ],
)
def test_a_file_is_read_as_spreadsheets_save_it(tmp_path, content):
    assert read(tmp_path, content).terms_in("A box of nuts,\nsalted.") == [("nuts, salted", "Salznüsse")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("en;de\nnut;Nuß".encode("cp1252"), "not UTF-8"),
        ("nut,Nuss", "must name en and de-AT"),
        ("en,de\n", "has no row"),
        ("en,de\nnut,Nuss\n\nnut,Mutter", "lines 2 and 4"),
        ("en,de\nnuts, salted,Salznüsse", "line 2 .* more cells"),
        ('en,de\n"nut,Nuss\nbox,Kiste\n', "stray quote"),
    ],
)
def test_an_ambiguous_file_is_refused(tmp_path, content, message):
    with pytest.raises(KletterError, match=message):
        read(tmp_path, content)


def test_terms_match_whole_words_and_the_longest_counts(tmp_path):
    glossary = read(tmp_path, "en,de\nUS,USA\nLibrary,a\nmachine,b\nmachine learning,c\nlearning,d\nC++,e\ncat,f\nIT,g")
    text = "Tell us about machine learning libraries in C++, a category with its machines."
    assert [term.target for term in glossary.terms_in(text)] == ["c", "a", "e", "b"]
    assert glossary.terms_in("The US") == [("US", "USA")]
    assert read(tmp_path, "zh,de\n机器,Maschine", source="zh").terms_in("这台机器很大") == [("机器", "Maschine")]


@pytest.mark.parametrize(
    ("target", "translation", "followed"),
    [
        ("Haus", "in den Häusern", 1),
        ("maschinelles Lernen", "des maschinellen Lernens", 1),
        ("Rechnung", "die Stromrechnungen", 1),
        ("книга", "о книге", 1),
        ("机器", "这台机器很大", 1),
        ("Haus", "überhaupt ein Gebäude", 0),
        ("maschinelles Lernen", "Lernen mit maschineller Hilfe", 0),
    ],
)
def test_a_term_is_followed_in_any_regular_form(target, translation, followed):
    assert count_followed([Term("", target)], translation) == followed
