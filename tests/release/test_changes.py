"""A run that grows or changes keeps what it has."""

import json
import re
import shutil
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kletter_hpc import KletterError
from kletter_hpc.runner.goal import spread_order
from tests.doubles.text import documents


def rows(records):
    return {record["origin"]["row"] for record in records}


@given(count=st.integers(1, 3000), share=st.floats(0, 1))
def test_any_first_shards_lie_all_over_the_corpus(count, share):
    ordered = spread_order(list(range(count)))
    assert sorted(ordered) == list(range(count))
    first = ordered[: max(2, round(share * count))]
    assert max(b - a for a, b in pairwise([0, *sorted(first), count])) <= 2 * count / len(first) + 2


def test_trials_nest_and_no_validation_document_ever_enters_a_split(project, endpoint):
    project.set(translate={"shard_tokens": 1000}, select={"formats": ["jsonl"], "validation_documents": 10})
    project.write(documents(500, 30))
    held_out = set()
    for shards, select in ((2, {}), (3, {}), (5, {"seed": 1}), (7, {"validation_documents": 4}), (7, {"seed": 2})):
        status = project.set(select=select).run(until="select", shards=shards)
        assert status.stages["translate"]["done"] == shards
        assert len(endpoint.document_calls) == status.documents.translated
        held_out |= rows(project.split("validation"))
        assert len(held_out) == 10 and rows(project.split("unfiltered")) == rows(project.translated()) - held_out
    shutil.rmtree(project.out / "work")
    project.set(select={"validation_documents": 15}).run(until="select")
    assert held_out < rows(project.split("validation")) and not held_out & rows(project.split("unfiltered"))


@pytest.mark.parametrize("purged", [["held-out"], ["held-out", "work"], ["work", "splits"]], ids=" ".join)
def test_a_purge_lets_no_validation_document_into_a_split(project, purged):
    project.set(translate={"shard_tokens": 2000}, select={"validation_documents": 10}).write(documents(300, 30))
    project.run(until="select", shards=2)
    held_out = rows(project.split("validation"))
    for name in purged:
        shutil.rmtree(project.out / name)
    project.run(until="select")
    assert rows(project.split("validation")) == held_out and not held_out & rows(project.split("unfiltered"))


@pytest.mark.parametrize("knows_its_card", [True, False])
def test_changing_one_split_leaves_the_others_and_the_edits_to_the_card(project, knows_its_card):
    project.set(select={"splits": {"all": {}, "small": {"tokens": 9000}}}).write(documents(400, 20))
    project.run(until=None)
    card = project.out / "splits" / "README.md"
    card.write_text(
        card.read_text().replace("license: other", "license: mit").replace("## Limits", "Mine.\n\n## Limits")
    )
    if not knows_its_card:
        (project.out / "report" / "card.md").unlink()

    def files(name):
        return {path: path.stat().st_ino for path in project.out.glob(f"splits/*/{name}/*")}

    kept, edited = files("all") | files("validation"), card.read_text()
    project.set(select={"splits": {"small": {"tokens": 7000}, "tiny": {"tokens": 5000}}}).run(until="index")
    assert (files("all") | files("validation"), files("small"), card.read_text()) == (kept, {}, edited)
    assert project.run(until=None).complete and project.verifies()
    assert files("all") | files("validation") == kept and files("small") and files("tiny")
    text = card.read_text()
    assert "license: mit" in text and "Mine." in text and "config_name: tiny" in text and "| tiny |" in text
    assert re.search(r"\| small \|.* (6,9\d\d|7,000) \|", text) and text.count("| small |") == 1


def test_clusters_stay_text_and_no_local_path_is_published(scored):
    names = ["![x](http://127.0.0.1:1/a.png)", "\x1b[2J**bold**", "www.example.org"]
    scored.write([doc | {"cluster_id": names[doc["cluster_id"] - 1]} for doc in scored.docs])
    scored.set(select={}, quality={"model": str(scored.folder / "teacher")}).run(until=None)
    published = scored.outputs("report") | {"card": (scored.out / "splits" / "README.md").read_bytes()}
    for content in published.values():
        assert b"\x1b" not in content and str(scored.folder.parent).encode() not in content
    card = published["card"].decode()
    assert r"\!\[x\](http\://" in card and r"\*\*bold\*\*" in card and r"www\.example" in card


def test_a_trial_that_is_too_small_to_score_gets_a_report_that_says_so(scored):
    status = scored.set(translate={"shard_tokens": 3000}, select={}).run(until=None, shards=1)
    assert status.documents.translated < 100 and not status.problems
    assert "This trial is too small to score" in (scored.out / "report" / "index.html").read_text()
    assert not (scored.folder / "teacher.log").exists() and not (scored.out / "splits").exists()
    assert scored.run(until=None).complete and scored.split("better-half")


def test_a_whole_corpus_that_is_too_small_to_score_fails_after_its_report(scored):
    scored.write(scored.docs[:30])
    with pytest.raises(KletterError, match="the pilot is too small"):
        scored.run(until=None)
    assert (scored.out / "report" / "index.html").exists() and not scored.status().complete


def test_thousands_of_clusters_swell_neither_the_pilot_nor_the_report(scored):
    scored.write([doc | {"cluster_id": f"site{i % 2500}.org"} for i, doc in enumerate(documents(4000, 30))])
    scored.set(translate={"shard_tokens": 10**6}, quality={"documents": 300, "floor": 200}, select={}).run(until=None)
    figures = json.loads((scored.out / "report" / "figures.json").read_bytes())
    assert 250 < figures["teacher"]["documents"] < 430
    assert sum(cluster["documents"] for cluster in figures["clusters"].values()) == 4000
    assert len(figures["clusters"]) == 501 and (scored.out / "splits" / "README.md").stat().st_size < 10_000
