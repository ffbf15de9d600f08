"""A chunk is mended passage by passage, and what cannot be mended costs as little as it can."""

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kletter_hpc
from benchmarks import checks as benchmark
from benchmarks import repair
from kletter_hpc import KletterError
from kletter_hpc.checks import Checker
from kletter_hpc.stages.translate.draft import Draft
from kletter_hpc.text.languages import language
from tests.doubles.text import documents, english, german
from tests.support import read_zst, shared

REFUSAL = "Es tut mir leid, aber ich kann diesen Text nicht übersetzen."


def paragraphs(count, seed=0):
    """Each ends with a year. Without anything that both sides share, made-up sentences are too alike to be aligned."""
    texts = (" ".join(english(45 + 13 * place % 40, 100 * seed + place).split()) for place in range(count))
    return [f"{text[:-1]} in {1900 + place}." for place, text in enumerate(texts)]


def with_output(special, output):
    """Return a behaviour that translates all but the `special` paragraph, whose sentences get `output(sentences)`."""

    def line(text):
        return output(text) if len(text) > 25 and text in special else german(text)

    return lambda call: None if call.is_probe else "\n".join(map(line, call.text.split("\n")))


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: [],
        lambda line: [german(line)] * 2,
        lambda line: [line],
        lambda line: [REFUSAL],
        lambda line: [german(line).replace(" ", " 非常重要 ", 1)],
    ],
    ids=["dropped", "repeated", "English", "refusal", "foreign script"],
)
def test_only_the_damaged_paragraph_is_asked_again_with_its_context(project, endpoint, damage):
    text = "\n".join(lines := paragraphs(20))
    damaged = "\n".join([*map(german, lines[:9]), *damage(lines[9]), *map(german, lines[10:])])
    endpoint.behaviour = lambda call: damaged if call.text == text else None
    project.write([{"text": text}])
    project.run()
    assert [(r["text"], r["warnings"]) for r in project.translated()] == [(german(text), [])]
    _, *retries = endpoint.document_calls
    assert sum(len(call.text) for call in retries) <= len(text) / 4
    assert all(call.context and call.context in german(text) for call in retries)


@settings(max_examples=25)
@given(st.integers(0, 1000), st.lists(st.sampled_from(["keep"] * 4 + ["English", "refusal"]), min_size=3, max_size=12))
def test_what_is_kept_of_a_damaged_output_is_the_translation_of_its_source(seed, fates):
    source = "\n".join(lines := paragraphs(len(fates), seed))
    outputs = [{"keep": german(line), "English": line, "refusal": REFUSAL} for line in lines]
    output = "\n".join(choices[fate] for choices, fate in zip(outputs, fates, strict=True))
    draft = Draft(source)
    draft.take(draft.passages[0], Checker(language("en"), language("de")).check(source, output), is_last_try=False)
    for passage in draft.passages:
        assert passage.fault or passage.output == german(source[passage.start : passage.end])


def test_mending_real_text_costs_under_a_quarter_of_the_chunk(project, endpoint):
    shared("")
    shares = repair.mending_shares(project, endpoint, benchmark.news_chunks("pl")[:12], "pl")
    assert 0 < sum(shares) / len(shares) <= 0.25


def test_english_that_the_model_holds_to_is_asked_again_once_and_kept_with_a_warning(project, endpoint):
    text = "\n".join(lines := paragraphs(10))
    endpoint.behaviour = with_output(lines[4], lambda part: part)
    project.write([{"text": text}])
    project.run()
    [record] = project.translated()
    assert record["text"] == german(text).replace(german(lines[4]), lines[4])
    assert (record["warnings"], record["untranslated"], len(endpoint.document_calls)) == (["copied_source"], [], 2)


def test_a_page_that_is_handed_back_is_never_accepted(project, endpoint):
    text = "\n".join(paragraphs(5))
    endpoint.behaviour = lambda call: None if call.is_probe else call.text
    project.write([{"text": text}])
    assert project.run().rejects == {"copied_source": 1}


@pytest.fixture
def stubborn(project, endpoint):
    """A project with a long and a short document, both with a paragraph that the model refuses."""
    project.long, project.short = paragraphs(40), paragraphs(8, 1)
    project.refused = project.short[3] = project.long[17]
    endpoint.behaviour = with_output(project.refused, lambda part: REFUSAL)
    texts = {"long": "\n".join(project.long), "short": "\n".join(project.short), "code": "```\nx = 1\n```"}
    project.write([{"id": name, "text": text} for name, text in texts.items()] + documents(120, seed=1))
    return project


def test_a_stubborn_passage_stands_untranslated_in_a_long_document_and_sinks_a_short_one(stubborn):
    assert stubborn.run().rejects == {"refusal": 1}
    record = stubborn.translated()[0]
    assert [record["text"][start:end] for start, end in record["untranslated"]] == [stubborn.refused]
    assert record["text"] == "\n".join(line if line == stubborn.refused else german(line) for line in stubborn.long)
    assert "untranslated" in record["warnings"] and stubborn.verifies()


def test_the_share_that_may_stay_untranslated_can_be_set(stubborn):
    assert stubborn.set(checks={"max_untranslated_share": 0}).run().rejects == {"refusal": 2}


def test_a_redo_pays_only_for_what_a_reject_lacks(stubborn, endpoint):
    stubborn.run()
    endpoint.behaviour = lambda call: None
    endpoint.calls.clear()
    final = kletter_hpc.redo(stubborn.config).run
    assert [call.text for call in endpoint.document_calls] == [stubborn.refused]
    texts = {document.record["id"]: document.text for document in kletter_hpc.documents(final)}
    assert texts["short"] == german("\n".join(stubborn.short))


def test_splits_carry_the_warnings_and_can_leave_documents_out_by_them(stubborn):
    def selected(**settings):
        stubborn.set(select={"formats": ["jsonl", "parquet"], "validation_documents": 0} | settings).run(until="select")
        return {row["id"]: row for path in stubborn.out.glob("splits/jsonl/unfiltered/*") for row in read_zst(path)}

    rows = selected()
    assert "code" not in rows and len(rows) == 121 and "untranslated" in rows["long"]["warnings"]
    table = pq.read_table(stubborn.out / "splits/parquet/unfiltered").to_pylist()
    assert {row["id"]: row["warnings"] for row in table} == {name: row["warnings"] for name, row in rows.items()}
    rows = selected(exclude_warnings=["untranslated"], keep_unchanged=True)
    assert "code" in rows and "long" not in rows and stubborn.verifies()
    with pytest.raises(KletterError, match=r"select\.exclude_warnings"):
        selected(exclude_warnings=["untranslatable"])


@pytest.mark.parametrize(("target", "answered"), [("pl", "cs"), ("de", "nl"), ("ja", "zh"), ("bg", "ru"), ("et", "fi")])
def test_an_engine_that_answers_in_another_language_is_stopped_before_any_document(project, endpoint, target, answered):
    replies = dict(zip(language("en").probes, language(answered).probes * 2, strict=False))
    endpoint.behaviour = lambda call: replies.get(call.text)
    project.set(translate={"target": target}).write(documents(5))
    with pytest.raises(KletterError, match="wrong_language"):
        project.run()
    assert not endpoint.document_calls
    done = project.cli("doctor")
    assert done.returncode and "wrong_language" in done.stdout + done.stderr
