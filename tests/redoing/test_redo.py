import hashlib
import json
import shutil
import zlib
from collections import Counter

import pytest

import kletter_hpc
from kletter_hpc import KletterError
from tests.doubles.text import documents, german
from tests.support import read_zst


def contents(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def by_id(run, **options):
    return {document.record["id"]: document for document in kletter_hpc.documents(run, **options)}


def cut(text, percent):
    words = german(text).split(" ")
    return " ".join(words[: len(words) * percent // 100])


def test_the_worst_share_is_redone_and_the_better_version_kept(scored, endpoint):
    drafting, refused = endpoint.behaviour, scored.docs[7]["text"]
    endpoint.behaviour = lambda call: 400 if call.text in refused else drafting(call)
    scored.set(select={"formats": ["jsonl"]}).run(until=None)
    before, drafts = contents(scored.out), by_id(scored.out)
    worse = {doc["text"] for doc in scored.docs[::4]}
    endpoint.behaviour = lambda call: cut(call.text, 30) if call.text in worse else None
    endpoint.calls.clear()

    # Another tokenizer, and shards of another size.
    big = {"engine": {"model": "big", "tokenizer": "openai-community/gpt2"}, "translate": {"shard_tokens": 4000}}
    done = scored.set(redo=big | {"dir": "final", "share": 0.3}).cli("redo")
    final = scored.folder / "final"
    assert (done.returncode, done.stdout.strip()) == (0, str(final)), done.stderr
    assert contents(scored.out) == before

    asked = {call.text for call in endpoint.document_calls}
    picked = [doc["id"] for doc in scored.docs if doc["text"] in asked and doc["id"] in drafts]
    tokens = sum(drafts[id].record["token_count"] for id in picked)
    assert tokens == pytest.approx(0.3 * sum(each.record["token_count"] for each in drafts.values()), rel=0.02)
    assert max(drafts[id].proxy_score for id in picked) < min(drafts[id].proxy_score for id in drafts.keys() - picked)

    shutil.rmtree(scored.out)
    assert kletter_hpc.verify(final).ok and kletter_hpc.redo(scored.config).complete
    merged = by_id(final, sources=True)
    assert [each.source for each in merged.values()] == [doc["text"] for doc in scored.docs]
    assert merged["d7"].text == german(refused)
    for id, draft in drafts.items():
        assert merged[id].record["source_token_count"] == draft.record["source_token_count"]
        if merged[id].record["model"] == "test":
            assert merged[id].record == draft.record
    kept = Counter((merged[id].source in worse, merged[id].record["model"]) for id in picked)
    assert kept[True, "big"] < 0.2 * kept[True, "test"] and kept[False, "test"] < 0.1 * kept[False, "big"]

    status = kletter_hpc.status(final)
    assert (status.documents.translated, status.redone.total) == (600, len(picked) + 1)
    assert status.models == Counter(each.record["model"] for each in merged.values())
    assert (
        "big (" in (final / "report" / "index.html").read_text()
        and "Redone" in (final / "splits/README.md").read_text()
    )
    assert all(each.proxy_score is not None for each in merged.values())


@pytest.fixture
def with_rejects(project, endpoint):
    project.docs = [doc | {"big": 2**70} for doc in documents(120)]
    project.write([*project.docs, b"bad"])
    endpoint.behaviour = lambda call: 400 if any(call.text in project.docs[i]["text"] for i in (3, 4)) else None
    project.set(translate={"shard_tokens": 3000}).run()
    endpoint.calls.clear()
    return project


def test_rejects_are_redone_unchanged_shards_are_linked_and_a_redo_can_be_redone(with_rejects, endpoint):
    project, first = with_rejects, with_rejects.folder / "out-redo"
    endpoint.behaviour = lambda call: 400 if call.text in project.docs[4]["text"] else None
    assert kletter_hpc.redo(project.config, until="merge").rejects == {"request_refused": 1, "malformed_json": 1}
    shards = sorted(path.name for path in (project.out / "translated").iterdir())
    linked = [(first / "translated" / name).samefile(project.out / "translated" / name) for name in shards]
    assert len(shards) > 2 and linked == [False] + [True] * (len(shards) - 1)

    endpoint.behaviour = lambda call: None
    endpoint.calls.clear()
    status = kletter_hpc.redo(project.set(redo={"parent": "out-redo", "dir": "last"}).config)
    assert [call.text for call in endpoint.document_calls] == [project.docs[4]["text"]]
    records = [record for path in sorted(project.folder.glob("last/translated/*")) for record in read_zst(path)]
    assert [(r["text"], r["metadata"]) for r in records] == [(german(d["text"]), {"big": 2**70}) for d in project.docs]
    assert status.complete and kletter_hpc.verify(project.folder / "last").ok


def test_rejects_that_fail_again_do_not_pass_for_a_broken_engine(with_rejects, endpoint, monkeypatch):
    monkeypatch.setattr("kletter_hpc.stages.translate.review.FEW_DOCUMENTS", 0)
    monkeypatch.setattr("kletter_hpc.stages.translate.loop.FEW_ROWS", 0)
    assert kletter_hpc.redo(with_rejects.config, until="merge").redone.rejected == 2
    assert "out-redo" in with_rejects.status().notes[0]
    assert len(kletter_hpc.usage(with_rejects.config).by["run"]) == 2


def test_a_file_that_was_damaged_in_the_parent_does_not_pass_for_whole(with_rejects):
    path = max((with_rejects.out / "translated").iterdir())
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    kletter_hpc.redo(with_rejects.config, until="merge")
    assert "is not what was committed" in kletter_hpc.verify(with_rejects.folder / "out-redo").problems[0]


def test_what_cannot_be_redone_is_refused(with_rejects, make_project):
    project = with_rejects
    folders = ({"dir": str(project.out)}, "outside"), ({"dir": str(project.folder / "data")}, "other files")
    for options, message in (({"share": 0.2}, "need scores"), *folders):
        with pytest.raises(KletterError, match=message):
            kletter_hpc.redo(project.config, **options)
    kletter_hpc.redo(project.config, until="merge")
    with pytest.raises(KletterError, match=r"engine.model: was 'test'.*\n.*new redo.dir"):
        kletter_hpc.redo(project.set(redo={"engine": {"model": "other"}}).config)
    findings = kletter_hpc.doctor(project.set(redo={"engine": {"url": "http://127.0.0.1:1/v1"}}).config)
    assert [finding.subject for finding in findings if finding.level == "error"] == ["redo: endpoint"]
    with pytest.raises(KletterError, match="a folder of `kletter redo`"):
        project.set(run={"dir": "out-redo"}).run()

    trial = make_project("trial").set(translate={"shard_tokens": 1000})
    trial.write(documents(50))
    trial.run(until="index")
    with pytest.raises(KletterError, match="no finished shard"):
        kletter_hpc.redo(trial.config)


def test_a_trial_shows_the_score_by_the_share_that_is_redone(scored, endpoint):
    def behaviour(call):
        poor = call.body["model"] == "test" and zlib.crc32(call.text.encode()) % 4 == 0
        return cut(call.text, 70) if poor and not call.is_probe else None

    endpoint.behaviour = behaviour
    done = scored.set(redo={"engine": {"model": "big"}}, tune={"documents": 300}).cli("redo", "--trial", "--json")
    assert done.returncode == 0, done.stderr
    cascade = json.loads(done.stdout)
    points = {point["share"]: point for point in cascade["points"]}
    draft, strong = points[0]["score"]["value"], cascade["strong_alone"]["value"]
    assert points[0.3]["score"]["value"] - draft > 0.9 * (strong - draft) > 2 * (points[0.3]["at_random"] - draft) > 0
    assert points[1]["gpu_hours"] == pytest.approx(sum(each["gpu_hours"] for each in cascade["candidates"]))
    assert "picked at random" in scored.cli("redo", "--trial").stdout


def test_the_finished_part_is_redone_by_recipe_and_later_shards_join(project, endpoint):
    docs = documents(90)
    project.set(input={"sample": 0.5}, translate={"shard_tokens": 1000}).write(docs)
    [old] = project.run(shards=2).recipes
    first = {each["id"] for each in project.translated()}
    project.set(engine={"model": "big"}).run(shards=3, accept_changes=True)
    with pytest.raises(KletterError, match=f"no recipe 'tset'; the recipes are {old}, big-"):
        kletter_hpc.redo(project.config, recipes=["tset"])
    endpoint.calls.clear()
    status = kletter_hpc.redo(project.config, recipes=[old], until="merge")
    assert status.recipes == {list(project.status().recipes)[1]: len(project.translated())}
    assert {call.text for call in endpoint.document_calls} == {doc["text"] for doc in docs if doc["id"] in first}

    endpoint.behaviour = lambda call: 400 if call.text in docs[-1]["text"] else None
    project.set(input={"sample": 1}).run()
    endpoint.behaviour, endpoint.calls = lambda call: None, []
    status = kletter_hpc.redo(project.config, recipes=[old])
    assert status.complete and status.documents.translated == 90 and kletter_hpc.verify(status.run).ok
    assert [call.text for call in endpoint.document_calls] == [docs[-1]["text"]]
    assert {id: each.source for id, each in by_id(status.run, sources=True).items()} == {
        d["id"]: d["text"] for d in docs
    }


@pytest.mark.parametrize("new_wins", [False, True])
def test_a_redo_picks_by_warning_and_metadata_without_scores(project, endpoint, new_wins):
    docs = [doc | {"text": doc["text"] + " It was in 1234.", "year": i} for i, doc in enumerate(documents(20))]
    wrong = {doc["text"] for doc in docs[::2]}
    endpoint.behaviour = lambda call: german(call.text).replace("1234", "1987") if call.text in wrong else None
    project.write(docs)
    project.run()
    worse = docs[10]["text"]
    endpoint.behaviour = lambda call: (
        german(call.text).replace("1234", "1987 https://a.org") if call.text == worse else None
    )
    endpoint.calls.clear()
    with pytest.raises(KletterError, match=r"redo\.where\.yaer: no record"):
        kletter_hpc.redo(project.set(redo={"where": {"yaer": {"min": 10}}}).config)
    project.set(redo=None).set(redo={"where": {"year": {"min": 10}}, "engine": {"model": "big"}})
    done = project.cli("redo", "--warning", "numbers", "--until", "merge", *["--new-wins"] * new_wins)
    assert done.returncode == 0, done.stderr
    assert {call.text for call in endpoint.document_calls} == {doc["text"] for doc in docs[10::2]}
    redone = [id for id, each in by_id(project.folder / "out-redo").items() if each.record["model"] == "big"]
    assert redone == ["d10"] * new_wins + ["d12", "d14", "d16", "d18"]
