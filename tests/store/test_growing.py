"""A run that takes in new files, or goes on with another recipe."""

import json
import shutil
from collections import Counter

import pytest

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.text.tokens import load_tokenizer
from tests.doubles.text import documents, german
from tests.support import opened

OLD, NEW = documents(40), [doc | {"id": f"new {doc['id']}"} for doc in documents(30, seed=1)]


def ids(project):
    return [each["id"] for each in project.translated()]


@pytest.fixture
def finished(project, endpoint):
    project.set(input={"deduplicate": True}, translate={"shard_tokens": 1000}).write(OLD, "2026/m.jsonl")
    project.run()
    return project


@pytest.mark.parametrize("deduplicated_before", [True, False])
def test_new_files_are_deduplicated_against_the_old_and_finished_shards_stay(project, endpoint, deduplicated_before):
    old = OLD if deduplicated_before else OLD + OLD[:3]
    project.set(input={"deduplicate": deduplicated_before}, translate={"shard_tokens": 1000}).write(old, "2026/m.jsonl")
    project.run(shards=2)
    before = project.outputs("translated")
    project.set(input={"deduplicate": True}).write([*OLD[::2], *NEW, *NEW[:5]], "2025/a.jsonl")
    with pytest.raises(KletterError, match=r"a.jsonl is new.*--accept-changes"):
        project.run()
    bill = kletter_hpc.estimate(project.config, accept_changes=True)
    assert project.cli("run", "--accept-changes", "--until", "scan").returncode == 0
    assert len(list(kletter_hpc.documents(project.config))) == len(project.translated())
    assert not project.status().complete and not project.verifies()

    status = project.run()
    assert before.items() < project.outputs("translated").items() and project.verifies()
    assert ids(project) == [doc["id"] for doc in old + NEW] and len(endpoint.document_calls) == len(old + NEW)
    assert status.skips == {"duplicate": 25} and bill.steps["input"].rows == status.documents.total
    assert {each["origin"]["file"] for each in project.translated()} == {"m.jsonl", "../2025/a.jsonl"}
    sources = [each.source for each in kletter_hpc.documents(project.config, sources=True)]
    assert sources == [doc["text"] for doc in old + NEW]


def test_a_run_without_a_choice_grows_twice_and_outlives_a_purge_and_a_move(project, endpoint):
    project.set(translate={"shard_tokens": 1000}).write(OLD, "m.jsonl")
    project.run()
    for name, rows in (("z.jsonl", NEW[:20]), ("a.jsonl", NEW[20:])):
        project.write(rows, name)
        project.run(accept_changes=True)
    before = project.outputs("translated")
    for name in ("work", "stages"):
        shutil.rmtree(project.out / name)
    (project.out / "run.json").unlink()
    moved = project.folder.rename(project.folder.with_name("moved"))
    project.config, project.out = moved / "run.toml", moved / "out"
    project.run()
    assert project.outputs("translated") == before and project.verifies()
    assert ids(project) == [doc["id"] for doc in OLD + NEW] and len(endpoint.document_calls) == len(OLD + NEW)
    assert [each.source for each in kletter_hpc.documents(project.config, sources=True)][-1] == NEW[-1]["text"]


def test_old_files_may_be_gone_but_not_renamed_or_changed(finished):
    old = finished.folder / "data/2026/m.jsonl"
    renamed = old.rename(old.with_name("n.jsonl"))
    with pytest.raises(KletterError, match=r"m\.jsonl is now named n\.jsonl"):
        finished.run(accept_changes=True)
    finished.write(OLD[1:], "2026/m.jsonl")
    with pytest.raises(KletterError, match=r"m\.jsonl has changed"):
        finished.run(accept_changes=True)
    old.unlink(), renamed.unlink()
    finished.write(OLD[:9] + NEW, "2026/o.jsonl")
    finished.run(accept_changes=True, shards=1)
    assert finished.run().skips == {"duplicate": 9} and finished.verifies()


def test_a_new_file_can_be_mended_until_its_rows_are_translated(finished):
    finished.write([{"body": "Another field."}] * 20, "2026/n.jsonl")
    with pytest.raises(KletterError, match=r"none of the first 20 rows of .*n\.jsonl"):
        finished.run(accept_changes=True)
    finished.write(NEW, "2026/n.jsonl")
    finished.run()
    assert ids(finished) == [doc["id"] for doc in OLD + NEW] and finished.verifies()


def test_new_files_share_the_budget_with_the_old(project):
    project.set(input={"max_tokens": 1000}).write(OLD)
    first = project.run().tokens.source
    project.write(NEW, "b.jsonl")
    assert first <= project.run(accept_changes=True).tokens.source <= 1000 and project.verifies()
    assert 2800 < project.set(input={"max_tokens": 3000}).run().tokens.source <= 3000 and project.verifies()
    assert len(set(ids(project))) == len(ids(project)) and any(id.startswith("new") for id in ids(project))


def test_each_record_names_the_recipe_that_made_it(project, endpoint):
    def behaviour(call):
        if call.body["model"] == "test" and len(endpoint.document_calls) > 25:
            return 500
        return german(call.text) + (" auch" if call.body["model"] == "big" else "")

    docs = [*documents(8, words=150), *NEW]
    endpoint.behaviour = behaviour
    project.set(translate={"shard_tokens": 1400, "chunk_tokens": 100}, engine={"concurrency": 3, "retry_seconds": 0})
    project.write(docs)
    with pytest.raises(KletterError):
        project.run()
    finished, saved = project.outputs("translated"), project.status().documents.translated
    assert 0 < len(project.translated()) < saved

    project.set(engine={"model": "big", "tokenizer": "openai-community/gpt2"}, sampling={"temperature": 0.3})
    with pytest.raises(KletterError, match=r"(?s)engine.model: was 'test'.*--accept-changes"):
        project.run()
    project.run(accept_changes=True, until="index")
    status, records = project.run(), project.translated()
    assert finished.items() < project.outputs("translated").items() and project.verifies()
    assert status.recipes == Counter(each["recipe"] for each in records)
    assert [(name.partition("-")[0], n) for name, n in status.recipes.items()] == [("test", saved), ("big", 38 - saved)]
    counter = load_tokenizer(opened(project.out).settings.corpus_tokenizer.path)
    for doc, record in zip(docs, records, strict=True):
        added = len(record["text"].split()) - len(doc["text"].split())
        assert added == (len(record["chunks"]) if record["model"] == "big" else 0)
        assert record["recipe"].startswith(record["model"]) and record["token_count"] == counter.count(record["text"])
    with pytest.raises(KletterError, match=r"translate\.target: was") as refusal:
        project.set(translate={"target": "fr"}).run(accept_changes=True)
    assert "--accept-changes" not in str(refusal.value)


def test_a_run_that_stopped_for_its_rejects_goes_on_with_another_model(project, endpoint):
    poor = " ".join(doc["text"] for doc in documents(160)[::4])
    endpoint.behaviour = lambda call: 400 if call.body["model"] == "test" and call.text in poor else None
    project.set(translate={"shard_tokens": 5000}).write(documents(160))
    with pytest.raises(KletterError, match=r"max_reject_share.*--accept-changes"):
        project.run()
    rejected = len(project.rejected())
    assert project.set(engine={"model": "big"}).run(accept_changes=True).documents.rejected == rejected < 40


def test_the_release_of_a_grown_run_keeps_its_validation_set_and_shows_the_recipes(scored):
    scored.set(select={"formats": ["jsonl", "parquet"], "splits": {"all": {}}}, quality={"features": "paper"})
    scored.run(until="select")
    held_out = {each["id"] for each in scored.split("validation")}
    texts = {each["text"] for each in scored.split("validation")}
    sources = [doc | {"id": "again"} for doc in scored.docs if doc["id"] in held_out]
    scored.write(
        [*sources, *(doc | {"cluster_id": 0, "id": "new"} for doc in documents(200, 30, seed=2))],
        "0.jsonl",
    )
    status = scored.set(engine={"model": "big"}).run(accept_changes=True, until=None)
    train = scored.split("all")
    assert texts <= {each["text"] for each in scored.split("validation")} and scored.verifies()
    assert {each["id"] for each in train}.isdisjoint({*held_out, "again"})
    assert {each["recipe"] for each in train} == set(status.recipes)
    figures = json.loads((scored.out / "report" / "figures.json").read_text())
    assert figures["splits"]["all"]["clusters"]["0"] == sum(e["token_count"] for e in train if e["cluster_id"] == 0)
    assert [each["translated"] for each in figures["recipes"].values()] == [600, 200 + len(sources)]
    assert all(each["teacher"]["mean"] and each["scores"] for each in figures["recipes"].values())
    for page in ("report/index.html", "splits/README.md"):
        assert all(name in (scored.out / page).read_text() for name in status.recipes)


def test_a_run_grows_after_a_purge_if_it_still_has_the_scans_of_removed_files(finished):
    (finished.folder / "data/2026/m.jsonl").unlink()
    for stage in ("draw", "deduplicate"):
        shutil.rmtree(finished.out / "work" / stage)
    finished.write(NEW + OLD[:5], "b.jsonl")
    assert finished.run(accept_changes=True).skips == {"duplicate": 5}
    shutil.rmtree(finished.out / "work/scan")
    finished.write(documents(3, seed=2), "c.jsonl")
    with pytest.raises(KletterError, match=r"cannot take in more.*m\.jsonl is gone"):
        finished.run(accept_changes=True)


def test_new_files_without_the_filtered_field_are_refused(project):
    project.set(input={"where": {"grade": {"min": 3}}}).write([doc | {"grade": 4} for doc in OLD])
    project.run()
    project.write(NEW, "b.jsonl")
    with pytest.raises(KletterError, match="no row of the new files has a value"):
        project.run(accept_changes=True)


def test_a_redo_and_its_own_redo_follow_a_run_that_grows(finished, endpoint):
    def redo(folder, parent, model, **options):
        finished.set(redo={"engine": {"model": model}, "where": {"id": {"min": "a"}}, "dir": folder, "parent": parent})
        return kletter_hpc.redo(finished.config, **{"until": "merge"} | options)

    first = finished.folder / "first"
    redo("first", "out", "big")
    redo("second", "first", "huge")
    finished.write(NEW, "b.jsonl")
    finished.run(accept_changes=True)
    assert not kletter_hpc.verify(first).problems
    plan = finished.set(redo={"dir": "first", "parent": "out", "engine": {"model": "big"}}).cli("redo", "--dry-run")
    assert "join this redo" in plan.stderr and "finished shards (of" not in plan.stderr
    redo("first", "out", "big", until="prepare")
    assert len(list(kletter_hpc.documents(first))) == 40
    redo("first", "out", "big")
    (first / "run.json").unlink()
    endpoint.calls.clear()
    assert redo("first", "out", "big").documents.translated == 70 and not endpoint.document_calls
    assert redo("second", "first", "huge").documents.translated == 70
    assert not kletter_hpc.verify(finished.folder / "second").problems
