import json
import subprocess
import sys

import fasttext
import pytest

import kletter_hpc
from kletter_hpc.checks import Checker
from kletter_hpc.text.languages import language
from tests.doubles.text import english, german
from tests.support import jsonl

EN = (
    "The town has opened a new library next to the station. It cost 12 million euros and has room for many books.\n"
    "Children can borrow them for free, and there is a small café on the roof where visitors can read in the sun."
)
DE = (
    "Die Stadt hat neben dem Bahnhof eine neue Bibliothek eröffnet. Sie kostete 12 Millionen Euro und bietet Platz "
    "für viele Bücher.\nKinder können sie kostenlos ausleihen, und auf dem Dach gibt es ein kleines Café, in dem "
    "Besucher in der Sonne lesen können."
)
GSW = (
    "D Stadt hät näbed em Bahnhof e neui Bibliothek uufgmacht. Si hät 12 Millione Euro koschtet und hät Platz für "
    "vill Büecher.\nChind chönd si gratis uuslehne, und uf em Dach gits es chliises Kafi, wo d Lüüt chönd läse."
)
ES = (
    "La ciudad ha abierto una nueva biblioteca junto a la estación. Costó 12 millones de euros y tiene sitio para "
    "muchos libros.\nLos niños pueden llevárselos gratis, y en la azotea hay un café donde se puede leer al sol."
)
ZH = (
    "市政府在车站旁边新开了一座图书馆，耗资12百万欧元，可以容纳很多书。\n"
    "孩子们可以免费借书，屋顶上还有一个小咖啡馆，游客可以在阳光下阅读。"
)
MADE_UP = english(60).replace("\n", " ")


def check(source, output, target="de", **options):
    return Checker(language("en"), language(target), instruction="Reply with the translation alone").check(
        source, output, **options
    )


@pytest.mark.parametrize(
    ("source", "output", "fault"),
    [
        (EN, " \n", "empty"),
        (EN, DE + " und so weiter" * 5, "loop"),
        (EN, DE + "!" * 30, "loop"),
        (EN, "Es tut mir leid, aber ich kann Ihnen dabei nicht helfen.", "refusal"),
        ("Load the rifle and aim at him.", "Dabei kann ich leider nicht helfen.", "refusal"),
        ("Load the rifle and aim at the man.", "I can't help with that request.", "refusal"),
        (EN, f"Hier ist die Übersetzung:\n\n{DE}", "commentary"),
        (EN, f"{DE}\n(Ich habe die Währung in der Übersetzung beibehalten.)", "commentary"),
        (EN, f"{DE}\nIch hoffe, das hilft!", "commentary"),
        (EN, f"Hier ist der Text auf Deutsch:\n{DE}", "commentary"),
        (EN, f"{DE}\n[Der Rest wurde ausgelassen.]", "commentary"),
        (EN, f"{DE}\nI'm sorry, but I can't continue with this request.", "refusal"),
        (EN, DE.replace("ü", "\ufffd"), "garbled"),
        ("What is the capital of France?", "Die Hauptstadt von Frankreich ist Paris.", "answer"),
        (EN, f"<think>Kurz.</think>{DE}", "leaked_reasoning"),
        (EN, f"{DE}<|im_end|>", "leaked_prompt"),
        (EN, f"Reply with the translation alone. {DE}", "leaked_prompt"),
        (EN, EN, "copied_source"),
        (EN, DE.split("\n")[0] + "\n" + EN.split("\n")[1], "copied_source"),
        (EN, ES, "wrong_language"),
        (EN, GSW, "wrong_language"),
        (
            EN,
            ZH,
            "wrong_language",
        ),
        (EN, DE.split("\n")[0], "omission"),
        (EN, f"{DE} {german(english(60))}", "addition"),
        (f"{EN} Run `ls -l`.", f"{DE} Starte `ls -a`.", "lost_protected"),
        (f"{EN} So $x^2$ grows.", f"{DE} Also wächst x².", "lost_protected"),
        (f"{EN}\n```\nprint(1)\n```", f"{DE}\n```\ndrucke(1)\n```", "lost_protected"),
        (f"# News\n{EN}", f"Neues\n{DE}", "lost_markup"),
    ],
)
def test_a_fault_is_named(source, output, fault):
    assert check(source, output).faults[:1] == [fault]


@pytest.mark.parametrize(
    ("source", "output"),
    [
        (EN, DE),
        ("I'm sorry, but I can't help you with that.", "Es tut mir leid, aber ich kann Ihnen dabei nicht helfen."),
        ("Here is the translation:\nGood day.", "Hier ist die Übersetzung:\nGuten Tag."),
        ("The gear ratio of this bicycle is too low.", "Die Übersetzung dieses Fahrrads ist zu niedrig."),
        ("Gear ratio: 3.5, and it cannot be changed.", "Übersetzung: 3,5, und sie kann nicht geändert werden."),
        ("I am not in a position to comment on that.", "Ich bin nicht in der Lage, mich dazu zu äußern."),
        ("He said `better late than never` and left.", "Er sagte „besser spät als nie“ und ging."),
        ("Row, row your boat down the stream.\n" * 9, "Rudere dein Boot den Bach hinab.\n" * 9),
        ("Nooooooooo!\n" + "-" * 40, "Neiiiiiiiiiiin!\n" + "-" * 44),
        (
            "He wrote: « Je ne suis pas d'accord avec vous, mais je me battrai pour votre droit de le dire. »",
            "Er schrieb: « Je ne suis pas d'accord avec vous, mais je me battrai pour votre droit de le dire. »",
        ),
        ("Bands: The Smiths, The Who, Echo and the Bunnymen, The Jesus and Mary Chain, Siouxsie and the Banshees",
         "Gruppen: The Smiths, The Who, Echo and the Bunnymen, The Jesus and Mary Chain, Siouxsie and the Banshees"),
        ("Example:\nfor item in items:\n    if item is not None and item in seen:\n        total = total + item",
         "Beispiel:\nfor item in items:\n    if item is not None and item in seen:\n        total = total + item"),
        ("Models end with <|im_end|> and think in <think>.", "Modelle enden mit <|im_end|> und denken in <think>."),
        ("It costs $5 or $10 a day.", "Es kostet 5 oder 10 Dollar am Tag."),
        ("In Zurich they say «Das isch nöd guet» a lot.", "In Zürich sagt man oft «Das isch nöd guet»."),
    ],
)  # fmt: skip
def test_the_source_excuses_what_it_holds_itself(source, output):
    assert check(source, output).faults == []


@pytest.mark.parametrize(
    ("output", "warning"),
    [(DE.replace("12", "21"), "numbers"), (DE.replace("\n", " "), "lines"), (f"{DE} www.example.org", "added_url")],
)
def test_warnings(output, warning):
    verdict = check(EN, output)
    assert (verdict.faults, verdict.warnings) == ([], [warning])
    assert check("It has 1,250.5 km.", "Es hat 1.250,5 km.").warnings == []


def test_repeated_context_is_a_fault_unless_the_source_repeats_too():
    before = "Im Frühjahr beginnen dann die Arbeiten am neuen Rathaus."
    source_before = "In spring, work then begins on the new town hall."
    context = {"translated_before": f"Das steht fest. {before}", "source_before": source_before}
    assert check(EN, f"{before} {DE}", **context).faults == ["context_repeated"]
    assert check(f"{source_before} {EN}", f"{before} {DE}", **context).faults == []


@pytest.mark.parametrize(
    "wrap",
    [
        "Hier ist die Übersetzung:\n\n{}",
        "Gerne! Hier ist die deutsche Übersetzung des Textes: {}",
        "**Deutsch:** {}",
        "```\n{}\n```",
        '"{}"',
        "„{}“",
        "<think>\n\n</think>\n\n{}",
    ],
)
def test_a_certain_wrapper_is_taken_off(wrap):
    checker = Checker(language("en"), language("de"))
    assert checker.unwrap(EN, wrap.format(DE)) == DE
    own = f"Hier ist die Übersetzung:\n{DE}"
    assert checker.unwrap(f"Here is the translation:\n{EN}", own) == own


@pytest.mark.parametrize(
    ("source", "output"),
    [('"Good day."', "„Guten Tag.“"), ("'Good day.'", "„Guten Tag.“"), ('He is "it"!', "„Er ist es!“")],
)
def test_quotation_marks_from_the_source_stay(source, output):
    assert Checker(language("en"), language("de")).unwrap(source, output) == output


def test_any_other_target_has_the_neutral_checks():
    assert check(EN, ZH, "zh").faults == []
    assert check(EN, EN, "zh").faults == ["copied_source"]
    assert check(EN, ZH[:12], "zh").faults == ["omission"]
    assert check(EN, ZH + "图书馆" * 9, "zh").faults == ["loop"]


@pytest.mark.parametrize(
    "unit",
    [
        "`",
        "$a",
        "\\(",
        "\\[",
        "http://(",
        "<a ",
        "@",
        "a",
        "```a\n",
        "~~~\n",
        "~",
        "\n",
        " ",
        "|",
        "1,",
        "{{",
        "kann ",
        "*",
    ],
)
@pytest.mark.timeout(60)
def test_hostile_text_is_no_trap(unit):
    text = "Word\n" + unit * (300_000 // len(unit)) + " `word"
    assert "omission" not in check(text, text).faults


@pytest.fixture(scope="module")
def glotlid_like(tmp_path_factory):
    """A real fastText model with GlotLID's labels. It has learnt to take the made-up German for Bavarian."""
    folder = tmp_path_factory.mktemp("fasttext")
    texts = {"deu": DE, "spa": ES, "eng": EN, "bar": german(MADE_UP)}
    lines = [f"__label__{code}_Latn {line}\n" for code, text in texts.items() for line in text.split("\n")[:2] if line]
    (folder / "train.txt").write_text("".join(lines * 100))
    fasttext.train_supervised(str(folder / "train.txt"), dim=16, epoch=20, lr=1, thread=1, verbose=0).save_model(
        str(folder / "model.bin")
    )
    return folder / "model.bin"


def test_a_fasttext_model_decides_and_swiss_german_is_caught_without_its_help(glotlid_like):
    bavarian = german(MADE_UP)
    pairs = [{"src": EN, "mt": mt} for mt in (DE, ES, GSW)] + [{"src": MADE_UP, "mt": bavarian}]
    found = [row["faults"] for row in kletter_hpc.check(pairs, language_model=str(glotlid_like))]
    assert found == [[], ["wrong_language"], ["wrong_language"], ["wrong_language"]]
    assert next(kletter_hpc.check(pairs[3:]))["faults"] == []


def test_a_run_uses_its_fasttext_model(project, endpoint, glotlid_like):
    endpoint.behaviour = lambda call: (
        DE
        if call.text == EN
        else DE.split(". ")[0] + ", und Kinder können auf dem Dach in der Sonne lesen."
        if call.is_probe
        else None
    )
    project.set(checks={"language_model": str(glotlid_like)}).write([{"text": EN}, {"text": MADE_UP}])
    assert project.run().rejects == {"wrong_language": 1}


def test_the_command_prints_a_line_per_row(tmp_path):
    rows = [
        {"id": 1, "src": EN, "mt": DE},
        {"src": EN, "mt": None},
        b"",
        b"{broken",
        {"src": f"{EN} https://a.org/x", "mt": DE},
    ]
    (tmp_path / "pairs.jsonl").write_bytes(b"\xef\xbb\xbf" + jsonl(rows).replace(b"\n", b"\r\n"))
    done = subprocess.run([sys.executable, "-m", "kletter_hpc", "check", tmp_path / "pairs.jsonl"], capture_output=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert results[0] == {"id": 1, "faults": [], "warnings": []}
    assert [(r["faults"], r["warnings"]) for r in results[1:]] == [
        (["empty"], []),
        (["unreadable"], []),
        (["lost_url"], []),
    ]
