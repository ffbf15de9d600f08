"""Whatever a scratch purge or a user removes, no translation is deleted or paid for again."""

import errno
import json
import os
import random
import shutil

import pytest

import kletter_hpc
from kletter_hpc import KletterError
from tests.doubles.text import documents, german

RELEASE = ("translated", "rejected", "splits/jsonl")


@pytest.fixture
def finished(project, endpoint):
    endpoint.behaviour = lambda call: "" if "poison" in call.text else None
    project.docs = documents(60)
    project.set(translate={"shard_tokens": 1500, "chunk_tokens": 80}, select={"formats": ["jsonl"], "source": True})
    project.write([*project.docs[:30], b"bad", {"text": "This holds the poison."}, {"text": "12"}, *project.docs[30:]])
    project.run(until="select")
    project.before = project.outputs(*RELEASE)
    endpoint.calls.clear()
    return project


def remove(project, *patterns):
    paths = [path for pattern in patterns for path in project.out.glob(pattern)]
    assert paths
    for path in paths:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


PURGES = [
    ["work/translate/*/*/candidates.zst"],
    ["work/translate/*/*/signals.zst", "work/translate/*/*/statistics.json"],
    ["work/translate/*/*/translated.zst"],
    ["translated/000001.*", "rejected"],
    ["work/translate/*.json"],
    ["work/translate/*.json", "translated"],
    ["work/translate/000001.json", "translated/000001.*", "work/translate/000001/*/statistics.json"],
    ["work/prepare/*/*/parts.zst", "work/translate/*/*/signals.zst"],
    ["work"],
    ["run.json"],
    ["work", "run.json", "stages", "attempts", "held-out", "splits"],
]


@pytest.mark.parametrize("patterns", PURGES, ids=" ".join)
@pytest.mark.parametrize("repair", [True, False], ids=["repair", "run"])
def test_purged_files_come_back_without_the_engine(finished, endpoint, patterns, repair):
    side_files = {path.name: path.read_bytes() for path in finished.out.glob("work/translate/000001/*/*.zst")}
    remove(finished, *patterns)
    assert finished.cli("verify").returncode == 1
    if repair:
        assert kletter_hpc.verify(finished.config, repair=True).ok
    finished.run(until="select")
    assert finished.outputs(*RELEASE) == finished.before and endpoint.calls == []
    assert {path.name: path.read_bytes() for path in finished.out.glob("work/translate/000001/*/*.zst")} == side_files
    assert finished.verifies() and not (finished.out / "damaged").exists()


@pytest.mark.parametrize("seed", range(6))
def test_any_purge_that_spares_the_published_shards_costs_nothing(finished, endpoint, seed):
    rng = random.Random(seed)
    spared = {*finished.out.glob("translated/*"), *finished.out.glob("rejected/*"), finished.out / "identity.json"}
    for path in sorted(finished.out.rglob("*")):
        if path.is_file() and path not in spared and rng.random() < 0.1 + seed / 8:
            path.unlink()
    assert finished.run(until=None).complete
    assert finished.outputs(*RELEASE) == finished.before and endpoint.calls == [] and finished.verifies()


def test_a_purge_of_a_scored_run_leaves_its_scores_as_they_were(scored, endpoint):
    scored.set(select={}).run(until=None)
    before, calls = scored.outputs("translated", "scores", "splits/parquet"), len(endpoint.calls)
    remove(scored, "work")
    status = scored.status()
    assert not status.complete and "rebuilds them without the engine" in status.notes[0]
    with pytest.raises(KletterError, match=r"some files of .* are lost"):
        kletter_hpc.documents(scored.config)
    assert scored.run(until=None).complete and len(endpoint.calls) == calls
    assert scored.outputs("translated", "scores", "splits/parquet") == before


def test_a_shard_that_is_moved_away_is_still_read_and_comes_back(finished):
    finished.set(select={"seed": 1}).run(until="plan")
    (finished.out / "translated" / "000001.jsonl.zst").rename(finished.folder / "moved")
    assert len(list(kletter_hpc.documents(finished.config))) == 61
    assert "translated/000001.jsonl.zst are missing" in finished.status().notes[0]
    assert finished.run(until=None).complete and finished.verifies()
    assert len(finished.split("unfiltered")) + len(finished.split("validation")) == 60  # "12" has no prose.


def test_a_lost_translation_is_named_and_paid_for_again_only_on_request(finished, endpoint):
    remove(finished, "translated/000001.*", "work/translate/000001/*/translated.zst")
    status = finished.status()
    assert not status.complete and "000001.jsonl.zst is lost" in status.problems[0].cause
    for command in (finished.run, lambda: list(kletter_hpc.documents(finished.config))):
        with pytest.raises(KletterError, match=r"000001\.jsonl\.zst is (lost|missing)"):
            command()
    assert endpoint.calls == []
    assert kletter_hpc.verify(finished.config, repair=True).unfinished == ["000001"]
    finished.run(until="select")
    assert finished.outputs(*RELEASE) == finished.before


@pytest.mark.parametrize("with_manifest", [True, False])
def test_a_damaged_shard_is_set_aside_and_its_neighbours_stay(finished, with_manifest):
    path = finished.out / "translated" / "000001.jsonl.zst"
    path.write_bytes(content := path.read_bytes()[:-5] + b"12345")
    if not with_manifest:
        remove(finished, "work")
        with pytest.raises(KletterError, match="what was left of it is in damaged/"):
            finished.run()
    kletter_hpc.verify(finished.config, repair=True)
    assert content in finished.outputs("damaged/translated").values()
    finished.run(until="select")
    assert finished.outputs(*RELEASE) == finished.before


def test_an_edited_copy_is_set_aside_and_replaced_by_its_whole_twin(finished, endpoint):
    path = finished.out / "translated" / "000001.jsonl.zst"
    path.unlink()
    path.write_bytes(b"edited")
    assert kletter_hpc.verify(finished.config, repair=True).ok
    assert finished.outputs(*RELEASE) == finished.before and list(finished.outputs("damaged").values()) == [b"edited"]


def test_lost_rejects_are_written_again_and_can_be_redone(finished, endpoint):
    remove(finished, "rejected", "work")
    assert finished.run().rejects == {"malformed_json": 1, "record_lost": 1} and endpoint.calls == []
    endpoint.behaviour = lambda call: None
    assert kletter_hpc.redo(finished.config, until="merge").rejects == {"malformed_json": 1}


@pytest.mark.parametrize(
    "patterns", [["identity.json"], ["identity.json", "work"], ["identity.json", "run.json"], ["run.json", "work"]]
)
def test_another_model_is_refused_whichever_records_are_lost(finished, patterns):
    remove(finished, *patterns)
    with pytest.raises(KletterError, match=r"engine\.model: was 'test'"):
        finished.set(engine={"model": "other"}).run()
    assert finished.set(engine={"model": "test"}).run().documents.translated == 61
    assert (finished.out / "identity.json").exists()


def test_bare_translations_are_taken_in_only_on_request(finished, endpoint):
    remove(finished, "identity.json", "run.json", "work")
    with pytest.raises(KletterError, match="every record of their settings is gone"):
        finished.run()
    with pytest.raises(KletterError, match="holds translations by test"):
        kletter_hpc.verify(finished.set(engine={"model": "other"}).config, repair=True)
    assert kletter_hpc.verify(finished.set(engine={"model": "test"}).config, repair=True).ok and endpoint.calls == []


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        (["work/prepare"], "a.jsonl has changed"),
        (["work", "input-checksums"], "does not hold the rows that the input has now"),
    ],
)
def test_translations_of_other_input_are_neither_taken_in_nor_touched(finished, patterns, message):
    remove(finished, *patterns)
    path = finished.folder / "data" / "a.jsonl"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[::-1]))
    for command in (["run"], ["verify", "--repair"]):
        done = finished.cli(*command)
        assert done.returncode == 1 and message in done.stderr
    assert finished.outputs(*RELEASE) == finished.before


@pytest.mark.parametrize("gone", ["a.jsonl", "*.jsonl"])
def test_the_later_stages_go_on_without_the_input(project, gone):
    docs = documents(40)
    project.write(docs[:20]), project.write(docs[20:], "b.jsonl")
    project.run()
    for path in project.folder.glob(f"data/{gone}"):
        path.unlink()
    assert project.set(select={"source": True}).run(until=None).complete and project.verifies()
    assert len(project.split("unfiltered-source")) == 39

    remove(project, "work/prepare/*/*/parts.zst")
    assert project.set(select={"source": False}).run(until=None).complete
    [problem] = kletter_hpc.verify(project.config, repair=True).problems
    assert "parts.zst is missing" in problem and project.texts() == [german(doc["text"]) for doc in docs]

    splits = project.outputs("splits/parquet")
    remove(project, "work/prepare", "work/plan")
    project.run(until="index")
    assert project.outputs("splits/parquet") == splits and project.run(until=None).complete
    assert "is gone too" in kletter_hpc.verify(project.config).problems[0]


def test_a_purged_redo_is_not_translated_again(finished, endpoint):
    endpoint.behaviour = lambda call: None
    kletter_hpc.redo(finished.config, until="select")
    finished.out = finished.folder / "out-redo"
    before, calls = finished.outputs(*RELEASE), len(endpoint.calls)
    remove(finished, "work", "parent/work/prepare")
    assert kletter_hpc.redo(finished.config).complete and len(endpoint.calls) == calls
    assert finished.outputs(*RELEASE) == before and kletter_hpc.verify(finished.out).ok
    shutil.rmtree(finished.folder / "out" / "work")
    assert kletter_hpc.redo(finished.config).complete


def test_a_split_is_counted_against_its_plan(finished):
    [path] = finished.out.glob("work/select/unfiltered-*.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"documents": 3}))
    with pytest.raises(KletterError, match="the split unfiltered holds 3 documents, but its plan has 58"):
        finished.run(until=None)
    assert not finished.status().complete

    [path] = finished.out.glob("work/plan/unfiltered-*.json")
    path.write_text(path.read_text().replace('"documents":58', '"documents":70'))
    assert "there are 58 documents of the split unfiltered, not 70" in finished.cli("verify").stderr


def test_a_file_system_that_links_only_within_a_folder_is_refused_at_once(project, endpoint, monkeypatch):
    def link(source, target, real=os.link):
        if source.parent != target.parent:
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        real(source, target)

    project.write(documents(3))
    monkeypatch.setattr(os, "link", link)
    with pytest.raises(KletterError, match="without hard links between folders"):
        project.run()
    assert endpoint.calls == []


def test_a_shard_of_which_nothing_is_left_is_named(finished, endpoint):
    remove(finished, "work", "translated/000002.*")
    with pytest.raises(KletterError, match=r"translate 000002 \(1 in all\) is lost"):
        finished.run()
    assert "000002" in finished.status().problems[0].cause and endpoint.calls == []
    assert kletter_hpc.verify(finished.config, repair=True).unfinished == ["000002"]
    finished.run(until="select")
    assert finished.outputs(*RELEASE) == finished.before


def test_a_users_copy_of_a_split_stays(finished):
    shutil.copytree(finished.out / "splits/jsonl/unfiltered", finished.out / "splits/jsonl/mine")
    finished.set(select={"seed": 3}).run(until="select")
    assert len(finished.split("mine")) == 58
