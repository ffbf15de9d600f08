"""quality.scorer = "teacher", with a teacher whose score is the ratio of the lengths."""

import json
import shutil

import pytest

import kletter_hpc
from kletter_hpc import KletterError
from tests.doubles.text import english, german


def windows_scored(project):
    return sum(int(line.split()[1]) for line in (project.folder / "teacher.log").read_text().splitlines())


@pytest.fixture
def taught(scored, monkeypatch):
    monkeypatch.setattr("kletter_hpc.teachers.pool._CPU_REQUEST_CHARACTERS", 4000)
    scored.write(scored.docs[:300])
    return scored.set(
        quality={"scorer": "teacher", "documents": 120, "floor": 0, "features": "paper"},
        translate={"shard_tokens": 5000},
    )


def test_splits_go_by_the_teacher_even_if_the_proxy_learns_nothing(taught, endpoint, monkeypatch):
    monkeypatch.setenv("FAKE_NOISE", "1")
    taught.write([{"id": "long", "text": english(1500)}, {"id": "code", "text": "```\nx = 1\n```"}], "b.jsonl")
    splits = {"good": {"min_score": 0.4}, "even": {"min_score": 0.4, "min_worst_window": 0.3}}
    taught.set(select={"splits": splits, "validation_documents": 0}).run(until="proxy", shards=2)
    assert taught.status().teacher_gpu_hours_left == kletter_hpc.estimate(taught.config).teacher_gpu_hours > 0
    assert taught.run(until=None).teacher_gpu_hours_left == 0 and taught.verifies()

    scores = {each.record["id"]: each for each in kletter_hpc.documents(taught.config)}
    assert scores["long"].teacher_score > 0.4 > 0.3 > scores["long"].teacher_worst and scores["code"].teacher_score == 0
    good = {id for id, each in scores.items() if each.teacher_score >= 0.4}
    assert {each["id"] for each in taught.split("good")} == good
    assert {each["id"] for each in taught.split("even")} == {id for id in good if scores[id].teacher_worst >= 0.3}
    for record in taught.split("good"):
        assert all(
            record[key] == getattr(scores[record["id"]], key)
            for key in ("teacher_score", "teacher_worst", "proxy_score")
        )
    [row] = json.loads((taught.out / "report" / "figures.json").read_text())["proxy_instead"]
    tokens = {id: each.record["token_count"] for id, each in scores.items()}
    assert row["teacher_keeps"] == pytest.approx(sum(map(tokens.get, good)) / sum(tokens.values()))
    assert 0.1 < row["proxy_misses"] < 0.3 and "the proxy would miss" in (taught.out / "report/index.html").read_text()
    assert "teacher" in kletter_hpc.usage(taught.config).by["stage"]


def test_no_document_is_scored_twice_after_a_crash_or_a_purge(taught, monkeypatch):
    taught.run(until="proxy")
    pilot = windows_scored(taught)
    monkeypatch.setenv("FAKE_DIES_AT", "5")
    with pytest.raises(KletterError, match="the teacher ended"):
        taught.run(until="teacher")
    monkeypatch.delenv("FAKE_DIES_AT")
    taught.run(until="score")
    scores, windows = taught.outputs("scores"), windows_scored(taught)
    assert 300 <= windows - pilot < 340
    shutil.rmtree(taught.out / "work" / "teacher"), shutil.rmtree(taught.out / "work" / "score")
    taught.run(until="score")
    assert (taught.outputs("scores"), windows_scored(taught)) == (scores, windows)


def test_a_redo_picks_and_compares_by_the_teacher_and_pays_only_for_the_new_versions(taught, endpoint):
    taught.run(until="score", shards=2)
    drafting, worse = endpoint.behaviour, {doc["text"] for doc in taught.docs[::3]}

    def behaviour(call):
        if call.body["model"] == "test":
            return drafting(call)
        return german(call.text)[: len(call.text) * 7 // 10] if call.text in worse else None

    endpoint.behaviour = behaviour
    kletter_hpc.redo(taught.set(redo={"share": 0.3, "engine": {"model": "big"}}).config, until="merge")
    taught.run(until="score")
    drafts = list(kletter_hpc.documents(taught.config, sources=True))
    status = kletter_hpc.redo(taught.config, until="proxy")
    windows = windows_scored(taught)
    kletter_hpc.redo(taught.config, until="score")
    assert windows_scored(taught) == windows and kletter_hpc.verify(status.run).ok

    redone = {call.text for call in endpoint.document_calls if call.body["model"] == "big"}
    assert max(d.teacher_score for d in drafts if d.source in redone) < min(
        d.teacher_score for d in drafts if d.source not in redone
    )
    for draft, kept in zip(drafts, kletter_hpc.documents(status.run), strict=True):
        assert (kept.record["model"] == "big") == (draft.source in redone - worse)
        assert kept.teacher_score == pytest.approx(len(kept.text) / len(draft.source) / 1.5, abs=0.03)
