"""Filtering, deduplicating, sampling and token budgets."""

import datetime
import json
import random
import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.stages.prepare import draw, keys
from kletter_hpc.stages.prepare.chosen import priorities
from kletter_hpc.stages.prepare.duplicates import TextSample, duplicate_share
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from tests.doubles.text import documents, german
from tests.support import opened

DOCS = [
    doc | {"score": i % 10 - 3.5, "meta": {"lang": "fr" if i % 4 == 0 else "en"}}
    for i, doc in enumerate(documents(400, words=20))
]


@pytest.fixture(autouse=True)
def many_tasks_and_blocks(monkeypatch):
    monkeypatch.setattr("kletter_hpc.stages.prepare.plan._TASK_FILES", 1)
    monkeypatch.setattr("kletter_hpc.stages.prepare.stages._GROUPS_PER_DEDUPLICATION", 2)
    monkeypatch.setattr("kletter_hpc.stages.prepare.scan._BATCH_CHARACTERS", 5000)
    monkeypatch.setattr(keys, "_PIVOTS_PER_BLOCK", 4)
    for module in (keys, draw):
        monkeypatch.setattr(module, "BLOCK", 16)


def write_files(project, rows, count):
    size = -(-len(rows) // count)
    for number in range(count):
        project.write(rows[number * size : (number + 1) * size], f"{number}.jsonl")
    return project


def chosen(project):
    project.run(until="index")
    run = opened(project.out)
    return [row for shard in read_index(run).shards.values() for row in ShardReader(run, shard).in_order()]


def ids(rows):
    return {json.loads(row.id) for row in rows}


def test_every_row_is_translated_rejected_or_skipped_for_a_reason(project, endpoint):
    copies = [doc | {"id": f"copy of {doc['id']}"} for doc in DOCS[:150] + DOCS[:50]]
    rows = [*DOCS[:200], *copies, *DOCS[200:], b"bad", {"text": "It has no score."}]
    where = {"score": {"min": -1}, "meta": {"lang": "en"}}
    write_files(project, rows, 5).set(input={"where": where, "deduplicate": True}, translate={"shard_tokens": 1500})
    bill = kletter_hpc.estimate(project.config)
    status = project.run()

    wanted = [doc for doc in DOCS if doc["score"] >= -1 and doc["meta"]["lang"] == "en"]
    counts = Counter(row["text"] for row in rows if isinstance(row, dict))
    assert [(r["id"], r["text"], r["copies"]) for r in project.translated()] == [
        (doc["id"], german(doc["text"]), counts[doc["text"]]) for doc in wanted
    ]
    assert len(endpoint.document_calls) == len(wanted)
    duplicates = sum(counts[doc["text"]] - 1 for doc in wanted)
    assert status.skips == {"filtered": len(rows) - len(wanted) - duplicates - 1, "duplicate": duplicates}
    result = kletter_hpc.verify(project.config)
    assert result.ok and (result.rows, result.translated, result.rejected) == (len(rows), len(wanted), 1)
    assert result.skipped == status.documents.skipped == status.documents.total - len(wanted) - 1
    assert [each.source for each in kletter_hpc.documents(project.config, sources=True)] == [d["text"] for d in wanted]

    sizes = [shard.tokens for shard in read_index(opened(project.out)).shards.values()]
    assert len(sizes) == bill.shards > 2 and max(sizes) < 1.1 * min(sizes)
    assert [size.rows for size in bill.steps.values()] == [len(rows), len(wanted) + duplicates + 1, len(wanted) + 1]
    assert bill.tokens_left == pytest.approx(sum(sizes), rel=0.03)
    assert re.match(r"input: +602 rows.*\nafter where: .*\nafter deduplicate", project.cli("run", "--dry-run").stdout)


@pytest.mark.parametrize("choice", [{"sample": 0.3}, {"max_tokens": 3000}, {"sample": 0.5, "max_tokens": 2000}])
def test_the_choice_is_spread_and_independent_of_the_filing(make_project, choice):
    first = ids(rows := chosen(write_files(make_project("first"), DOCS, 4).set(input=choice)))
    other = make_project("other").set(input=choice)
    pq.write_table(pa.Table.from_pylist(random.Random(0).sample(DOCS, len(DOCS))), other.folder / "data" / "x.parquet")
    assert ids(chosen(other)) == first
    assert min(Counter(row.file for row in rows)[f"{n}.jsonl"] for n in range(4)) > len(rows) / 8
    if "max_tokens" in choice:
        assert choice["max_tokens"] - 60 < sum(row.tokens for row in rows) <= choice["max_tokens"]
    else:
        assert len(rows) == pytest.approx(120, abs=25)
    assert ids(chosen(other.set(input={"seed": 1}))) != first


def test_a_budget_takes_the_highest_ranks_first(project):
    rows = [*DOCS, {"id": "unranked", "text": "It has no score."}]
    taken = ids(chosen(write_files(project, rows, 3).set(input={"max_tokens": 8000, "rank_by": "score"})))
    scores = [[doc["score"] for doc in DOCS if (doc["id"] in taken) == side] for side in (True, False)]
    assert min(scores[0]) == max(scores[1]) < 0 and "unranked" not in taken


@pytest.mark.parametrize(("key", "amounts"), [("sample", (0.2, 0.5, None)), ("max_tokens", (2000, 5000, None))])
def test_raising_a_share_or_a_budget_pays_only_for_the_rest(project, make_project, endpoint, key, amounts):
    write_files(project, DOCS[:300] + DOCS[:20], 3).set(input={"deduplicate": True}, translate={"shard_tokens": 2000})
    fresh = write_files(make_project("fresh"), DOCS[:300], 1).set(input={"deduplicate": True})
    for amount in amounts:
        before = project.outputs("translated")
        project.set(input={key: amount}).run()
        assert before.items() < project.outputs("translated").items() and project.verifies()
        assert {each["id"] for each in project.translated()} == ids(chosen(fresh.set(input={key: amount})))
        assert len(endpoint.document_calls) == len(project.translated())
    with pytest.raises(KletterError, match=f"(?s)input.{key}: was.*only be raised"):
        project.set(input={key: amounts[1]}).run(accept_changes=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"where": {"scroe": {"min": 3}}},
            "input.where.scroe: no row has .* the fields are id, text, score, meta.lang",
        ),
        ({"where": {"score": ["3"]}}, r"input.where.score: in 1,000 rows .* a number .* expects text"),
        ({"where": {"meta.lang": {"min": 3}}}, "input.where.meta.lang: .* holds text"),
        ({"where": {"meta": [True]}}, "holds a list or an object"),
        ({"where": {"meta.lang": ["EN"]}}, "input.where leaves none of 1,200 rows"),
        ({"where": {"score": {"mni": 3}}}, "input.where.score.mni: no row has"),
        ({"where": {"score": {"min": 3, "max": "4"}}}, "must both be numbers"),
        ({"where": {"score": []}}, "input.where.score"),
        ({"max_tokens": 100, "rank_by": "meta.lang"}, "input.rank_by 'meta.lang': .* holds text"),
        ({"max_tokens": 1}, "input.max_tokens leaves none"),
        ({"rank_by": "score"}, "so give that too"),
    ],
)
def test_a_choice_that_does_not_fit_the_input_is_an_error(project, keys, message):
    project.write(DOCS * 3)
    with pytest.raises(KletterError, match=message):
        project.set(input=keys).run()


def test_a_small_input_shows_a_wrong_field_before_anything_is_written(project):
    project.set(input={"where": {"scroe": {"min": 3}}}).write(DOCS)
    with pytest.raises(KletterError, match="no row has"):
        project.run()
    assert not project.out.exists()


def test_one_value_of_the_wrong_kind_costs_its_row(project):
    project.set(input={"where": {"score": {"max": 0}}}).write(
        [*DOCS[:30], DOCS[30] | {"score": "low"}, {"text": "A", "score": None}]
    )
    project.run()
    assert [(each["id"], each["reason"]) for each in project.rejected()] == [("d30", "invalid_value")]
    assert len(project.translated()) == 12 and project.verifies()


def test_dates_and_folder_names_are_fields_too(project):
    table = pa.table(
        {"text": ["Early.", "Late."], "day": [datetime.datetime(2024, 12, 31, 10), datetime.datetime(2025, 1, 1)]}
    )
    for language in ("en", "fr"):
        (project.folder / "data" / f"lang={language}").mkdir()
        pq.write_table(table, project.folder / "data" / f"lang={language}" / "a.parquet")
    rows = chosen(project.set(input={"where": {"lang": "en", "day": {"max": datetime.date(2024, 12, 31)}}}))
    assert [(row.file, row.text) for row in rows] == [("lang=en/a.parquet", "Early.")]


def test_verify_finds_a_row_that_was_not_chosen(project, monkeypatch):
    def others(run, instalment, drawn, start, end):
        for block in original(run, instalment, drawn, start, end):
            block["row"][1:2] = block["row"][:1] + 1
            yield block

    from kletter_hpc.stages.prepare.prepare import chosen_keys as original

    monkeypatch.setattr("kletter_hpc.stages.prepare.prepare.chosen_keys", others)
    project.set(input={"where": {"score": [-3.5]}}).write(DOCS)
    project.run()
    assert "out of place" in kletter_hpc.verify(project.config).problems[0]


def test_without_deduplication_the_report_estimates_the_duplicates(project):
    write_files(project, DOCS[:20] * 4, 3).run(until=None)
    figures = json.loads((project.out / "report" / "figures.json").read_text())
    assert figures["duplicates"]["share_of_tokens"] == figures["duplicates"]["share_of_rows"] == 0.75
    assert "75% of the source tokens are in exact duplicates" in (project.out / "report" / "index.html").read_text()


@pytest.mark.parametrize("copies", [lambda i: 1, lambda i: 1 + i % 6, lambda i: 50_000 if i == 7 else 1])
def test_the_estimate_of_duplicates_holds_when_most_texts_are_not_sampled(copies):
    rng = random.Random(0)
    texts = [(rng.getrandbits(64), rng.randint(50, 900), copies(i)) for i in range(50_000)]
    merged = TextSample(text for part in range(4) for text in TextSample(texts[part::4]).table())
    rows, tokens = sum(n for _, _, n in texts), sum(size * n for _, size, n in texts)
    expected = 1 - len(texts) / rows, 1 - sum(size for _, size, _ in texts) / tokens
    assert duplicate_share(merged.table(), rows, tokens) == pytest.approx(expected, abs=0.06)


def as_keys(**columns):
    array = np.zeros(len(next(iter(columns.values()))), keys.KEY)
    array["row"], array["copies"] = np.arange(len(array)), 1
    for name, values in columns.items():
        array[name] = values
    return array


@given(
    st.lists(
        st.tuples(st.sampled_from([0, 1, 5, 2**63, 2**64 - 1]) | st.integers(0, 99), st.integers(0, 1)),
        min_size=1,
        max_size=200,
    )
)
def test_first_copies_are_found_across_blocks(tmp_path_factory, hashes):
    array = as_keys(hash=[a for a, _ in hashes], rest_of_hash=[b for _, b in hashes])
    blocks = keys.sorted_keys(np.array_split(array, 9), "hash", keys.first_copies, tmp_path_factory.getbasetemp())
    found = np.concatenate(list(blocks))[["hash", "rest_of_hash", "row", "copies"]].tolist()
    assert found == [(*each, hashes.index(each), hashes.count(each)) for each in sorted(set(hashes))]


@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.integers(0, 3), st.integers(0, 50)), min_size=1, max_size=150),
    st.integers(0, 2000),
)
def test_a_budget_ends_where_a_plain_sort_would_end_it(rows, budget):
    array = as_keys(**dict(zip(("rank", "chance", "tokens"), zip(*rows, strict=True), strict=True)))
    cut = draw.first_beyond(lambda: iter(np.array_split(array, 3)), len(array), budget)
    order = sorted(range(len(rows)), key=lambda i: (-rows[i][0], rows[i][1], i))
    expected = [i for i, total in zip(order, np.cumsum(array["tokens"][order]), strict=True) if total <= budget]
    assert sorted(expected) == [i for i, each in enumerate(priorities(array)) if cut is None or each < cut]
