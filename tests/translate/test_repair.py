"""Each fault gets the retry that suits it."""

import json
import re

import pytest

from kletter_hpc import KletterError
from tests.doubles.text import documents, english, german

TEXT = english(300)
CODE = "```python\r\ndef f(x):\t\n\n    return  x  # the answer\n```"


def run(project, endpoint, behaviour, text=TEXT):
    endpoint.behaviour = lambda call: None if call.is_probe else behaviour(call)
    project.write([{"text": text}])
    return project.run(), endpoint.document_calls


def test_cut_off_gets_a_wider_cap_and_nothing_else(project, endpoint):
    status, (first, second) = run(
        project, endpoint, lambda call: None if call.body.get("stream") else (german(TEXT)[:900], "length")
    )
    assert second.body["max_tokens"] == 2 * first.body["max_tokens"] and second.body["temperature"] == 0
    assert project.texts() == [german(TEXT)]
    assert (status.retries, status.tokens.wasted) == ({"cut_off": 1}, 300)


def test_a_loop_gets_another_temperature_and_no_wider_cap(project, endpoint):
    looping = ("Die Kinder und der Garten. " * 99, "length")
    status, (first, second) = run(project, endpoint, lambda call: None if call.body["temperature"] else looping)
    assert (second.body["max_tokens"], second.body["temperature"]) == (first.body["max_tokens"], 0.7)
    assert status.retries == {"loop": 1}


def test_a_streamed_loop_is_stopped_early_unless_the_source_repeats(make_project, endpoint):
    status, calls = run(make_project("loop"), endpoint, lambda call: ("Die Kinder und der Garten. " * 4000, "length"))
    assert status.rejects == {"loop": 1}
    assert all(0 < call.streamed < 20_000 for call in calls[1:]) and len(calls) <= 8
    endpoint.calls.clear()
    chorus, project = "The children follow the river.\n" * 150, make_project("chorus")
    run(project, endpoint, lambda call: None if call.body.get("stream") else "", chorus)
    assert project.texts() == [german(chorus)]


def test_an_omission_gets_smaller_chunks(project, endpoint):
    status, calls = run(project, endpoint, lambda call: german(call.text)[:700])
    assert project.texts() == [german(TEXT)] and "omission" in status.retries
    assert len(calls[-1].text) < len(TEXT) / 2 and calls[-1].context


def test_repeated_context_is_retried_without_and_never_carried_on(project, endpoint):
    project.set(translate={"chunk_tokens": 100, "context_tokens": 30})
    status, calls = run(project, endpoint, lambda call: f"{call.context} {german(call.text)}")
    assert project.texts() == [german(TEXT)] and set(status.retries) == {"context_repeated"}
    assert all(call.context in german(TEXT) for call in calls)


def test_a_refusal_is_rejected_after_a_bounded_number_of_tries(project, endpoint):
    status, calls = run(project, endpoint, lambda call: "Es tut mir leid, aber ich kann diesen Text nicht übersetzen.")
    assert status.rejects == {"refusal": 1} and len(calls) <= 8
    shown = project.cli("show", "--reason", "refusal").stdout
    assert "rejected as refusal" in shown and "Es tut mir leid" in shown and TEXT[:30] in shown


def test_a_wrapper_costs_no_retry_and_is_marked(project, endpoint):
    _, calls = run(project, endpoint, lambda call: f"Hier ist die Übersetzung:\n\n{german(call.text)}")
    assert [(r["text"], r["warnings"]) for r in project.translated()] == [(german(TEXT), ["unwrapped"])]
    assert len(calls) == 1


def test_a_tolerated_fault_is_a_warning(project, endpoint):
    run(project.set(checks={"tolerate": ["omission"]}), endpoint, lambda call: german(call.text)[:700])
    assert "omission" in project.translated()[0]["warnings"]


def test_a_language_that_needs_many_tokens_does_not_fail_every_chunk(project, endpoint, tokenizer):
    def capped(call):
        text = german(call.text)
        return text, "stop" if tokenizer.count(text) <= call.body["max_tokens"] else "length"

    endpoint.behaviour = capped
    project.set(translate={"alpha": 1, "beta": 8}).write(documents(40, words=300))
    assert sum(project.run().retries.values()) == 0


def test_an_engine_that_turns_to_exclamation_marks_rejects_nothing(project, endpoint):
    endpoint.behaviour = lambda call: "!" * 80 if len(endpoint.calls) > 10 else None
    project.write(documents(40))
    with pytest.raises(KletterError, match="cannot translate a plain test sentence"):
        project.run()
    assert project.status().documents.rejected == 0


def test_fenced_code_is_copied_and_never_sent(project, endpoint):
    before, after = english(40), english(40, 1)
    _, calls = run(project, endpoint, lambda call: None, f"# {before}\n\n{CODE}\n{CODE}\n\n{after}\n")
    assert project.texts() == [f"# {german(before)}\n\n{CODE}\n{CODE}\n\n{german(after)}\n"]
    assert [(call.text, call.context) for call in calls] == [(f"# {before}", ""), (after, f"# {german(before)}")]


def test_the_papers_way_sends_code_too(project, endpoint):
    _, [call] = run(project.set(translate={"protect": False}), endpoint, lambda call: None, f"{TEXT}\n{CODE}")
    assert CODE in call.text and project.translated()[0]["warnings"] == ["lost_protected"]


@pytest.mark.parametrize("text", [CODE, "https://example.org/a\n12:30 – 14:00", "$$x^2$$ `y`"])
def test_a_document_without_prose_passes_through_marked(project, endpoint, text):
    _, calls = run(project, endpoint, lambda call: None, text)
    assert [(r["text"], r["passed_through"]) for r in project.translated()] == [(text, True)] and calls == []


@pytest.mark.parametrize("kept", ["`the value`", "https://example.org/the/page", "$x_{new}$"])
def test_what_the_model_alters_is_hidden_from_it_on_the_retry(project, endpoint, kept):
    text = f"{english(30)} See {kept} there."
    _, calls = run(project, endpoint, lambda call: re.sub("[A-Za-z]+", lambda word: german(word[0]), call.text), text)
    assert project.texts() == [german(text)] and kept in project.texts()[0]
    assert [kept in call.text for call in calls] == [True, False]


def test_show_finds_documents_and_prints_them_as_text(project):
    docs = [*documents(30), {"id": 7, "text": "The [bold]river[/x] and \x1b[2J the garden are there."}]
    project.set(translate={"shard_tokens": 1000}).write(docs)
    project.run()
    shown = project.cli("show", "--id", "7").stdout
    assert "[bold]river[/x]" in shown and "\x1b" not in shown
    sample = [json.loads(line) for line in project.cli("show", "--sample", "9", "--json").stdout.splitlines()]
    assert len({record["id"] for record in sample}) == 9
    assert all(record["source"] == docs[record["origin"]["row"]]["text"] for record in sample)
    assert "no document" in project.cli("show", "--id", "d3000").stderr
