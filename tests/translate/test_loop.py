import asyncio
import math
from itertools import pairwise

from tests.doubles.text import documents, english, german


def test_a_document_that_fits_goes_whole(project, endpoint):
    text = english(1200)
    project.write([{"text": text}])
    project.run()
    assert [(call.text, call.context) for call in endpoint.document_calls] == [(text, "")]


def test_chunks_carry_the_previous_translation_and_keep_the_blanks(project, endpoint, tokenizer):
    text = "\n\t " + english(700).replace("\n\n", " \r\n\r\n\n   ") + "\n\n"
    project.set(translate={"chunk_tokens": 100, "context_tokens": 30}).write([{"text": text}])
    project.run()
    calls = endpoint.document_calls
    assert len(calls) > 8 and calls[0].context == ""
    for before, call in pairwise(calls):
        assert call.context and german(before.text).endswith(call.context)
        assert tokenizer.count(call.context) <= 32
    [record] = project.translated()
    assert record["text"] == german(text)
    assert [(text[a:b], record["text"][c:d]) for a, b, c, d in record["chunks"]] == [
        (c.text, german(c.text)) for c in calls
    ]


def test_the_cap_follows_the_formula_of_its_bucket(project, endpoint, tokenizer):
    buckets = {"overflow": {"chunk_tokens": 150, "max_output_tokens": 500}}
    project.set(translate={"alpha": 4.5, "beta": 50, "bucket_edges": [200], "buckets": buckets})
    short, long = english(100), english(400, seed=1)
    project.write([{"text": short}, {"text": long}])
    project.run()
    for call in endpoint.document_calls:
        formula = math.ceil(4.5 * tokenizer.count(call.text) + 50)
        assert call.body["max_tokens"] == (formula if call.text == short else min(500, formula))
    assert 500 in [call.body["max_tokens"] for call in endpoint.document_calls]
    assert [record["bucket"] for record in project.translated()] == ["200", "overflow"]


def test_the_longest_documents_start_first_and_every_slot_is_used(project, endpoint):
    endpoint.behaviour = lambda call: asyncio.sleep(1 if 1 < len(endpoint.calls) <= 17 else 0)
    long = english(1500)
    project.set(engine={"concurrency": 16}).write([*documents(150), {"text": long}])
    project.run()
    assert long in [call.text for call in endpoint.document_calls[:16]]
    assert endpoint.most_in_flight == 16


def test_a_chain_that_would_outlast_its_shard_is_cut_into_strands(make_project, endpoint):
    long = english(6000)

    def contexts(name, **translate):
        endpoint.calls.clear()
        project = make_project(name).set(translate={"chunk_tokens": 200, **translate})
        project.write([{"text": long}, *documents(40, seed=1)])
        project.run()
        assert project.texts()[0] == german(long)
        return [call for call in endpoint.document_calls if call.context and call.context in long]

    starts = contexts("cut")
    assert 4 <= len(starts) <= 9
    assert all(long[: long.index(call.text)].rstrip().endswith(call.context) for call in starts)
    assert contexts("unbroken", strands=False) == []


def test_a_later_change_of_concurrency_changes_no_prompt(make_project, endpoint):
    def prompts(name, later_concurrency):
        endpoint.calls.clear()
        project = make_project(name).set(translate={"chunk_tokens": 100, "shard_tokens": 6000})
        project.write([row for seed in range(3) for row in ({"text": english(2500, seed)}, *documents(35, seed=seed))])
        project.run(shards=1)
        project.set(engine={"concurrency": later_concurrency}).run()
        return sorted((call.text, call.context) for call in endpoint.document_calls)

    assert prompts("same", 8) == prompts("changed", 2)


def test_any_language_pair_and_an_own_prompt(project, endpoint):
    (project.folder / "own.toml").write_text(
        '[[messages]]\nrole = "system"\ncontent = "{{ source_language }} to {{ target_language }}"\n'
        '[[messages]]\nrole = "user"\ncontent = "The translation alone.\\n\\n{{ text }}"\n'
    )
    text = "Use {{ text }} and {% raw %} in the page, and the people will know."
    project.set(translate={"target": "de-AT", "prompt": "own.toml"}).write([{"text": text}])
    project.run()
    call = endpoint.document_calls[0]
    assert (call.body["messages"][0]["content"], call.text) == ("English to German (Austria)", text)
