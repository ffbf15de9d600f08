"""Each archive is what a release wrote from made-up text: finished and half-done folders of each kind."""

import json
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

import kletter_hpc
from tests.doubles import teacher
from tests.doubles.text import german
from tests.support import require_extra

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, project, endpoint):
    with tarfile.open(request.param) as archive:
        archive.extractall(project.folder, [each for each in archive if not each.issym()], filter="data")
    shutil.rmtree(project.folder / "teacher")
    project.settings = tomllib.loads(project.config.read_text())
    return teacher.install(project).set(engine={"url": endpoint.url})


with_experiments = pytest.mark.parametrize("released", ARCHIVES[1:], indirect=True, ids=lambda path: path.name)


def commits(folder):
    """Return the manifests of all stages but the report, which names the version that made it."""
    return {path: path.read_bytes() for path in folder.glob("work/*/*.json") if path.parent.name != "report"}


def test_a_finished_run_opens_whole_and_nothing_but_its_report_is_made_again(released, endpoint):
    untouched = released.outputs("")
    assert kletter_hpc.verify(released.out).ok
    documents = list(kletter_hpc.documents(released.out, sources=True))
    assert len(documents) == 150
    pairs = [{"src": each.source, "mt": each.text} for each in documents]
    scores = [row["proxy_score"] for row in kletter_hpc.score(released.out / "proxy", pairs)]
    assert scores == pytest.approx([each.proxy_score for each in documents], abs=1e-6)

    assert released.status().tokens.rejected == sum(each["source_token_count"] for each in released.rejected())
    assert released.outputs("") == untouched

    before = commits(released.out)
    for _ in range(2):
        assert released.run(until=None).complete and not endpoint.calls
        assert commits(released.out) == before and released.verifies()

    held_out, kept = released.split("validation"), released.outputs("splits/jsonl")
    released.set(select={"splits": {"unfiltered": {}, "better-half": {"keep_share": 0.5}, "small": {"tokens": 900}}})
    assert released.run(until=None).complete and kept.items() < released.outputs("splits/jsonl").items()
    assert "config_name: small" in (released.out / "splits" / "README.md").read_text()
    released.set(select={"seed": 5}).run(until=None)
    assert sorted(each["text"] for each in released.split("validation")) == sorted(each["text"] for each in held_out)


def test_a_stopped_run_goes_on_from_its_journal(released, endpoint):
    released.out = released.folder / "begun"
    status = released.set(run={"dir": "begun"}).run()
    assert status.documents.translated == 151 and released.verifies()
    assert 0 < len(endpoint.document_calls) < 75


def test_a_finished_run_can_be_redone(released):
    released.run(until="score")
    status = kletter_hpc.redo(
        released.set(redo={"engine": {"model": "big"}, "share": None, "dir": "new"}).config, until="merge"
    )
    documents = list(kletter_hpc.documents(status.run))
    assert status.models == {"test": 150, "big": 1} and {each.record["model"] for each in documents} == {"test", "big"}
    assert documents[-1].text == german("This holds the poison.")


@pytest.mark.parametrize("damage", ["purge", "empty manifest"])
def test_a_purged_run_is_restored(released, endpoint, damage):
    before = released.outputs("translated", "rejected")
    if damage == "purge":
        shutil.rmtree(released.out / "work")
    else:
        (released.out / "work" / "translate" / "000001.json").write_bytes(b"")
    assert released.run().documents.translated == 150 and released.verifies()
    assert released.outputs("translated", "rejected") == before and not endpoint.calls


@with_experiments
def test_a_run_that_stopped_in_its_shuffle_gets_the_same_splits(released):
    finished, released.out = released.outputs("splits/jsonl", "splits/megatron"), released.folder / "shuffling"
    before = commits(released.out)
    released.set(run={"dir": "shuffling"}).run(until="select")
    assert (
        released.outputs("splits/jsonl", "splits/megatron") == finished
        and before.items() < commits(released.out).items()
    )


@with_experiments
def test_a_redo_opens_whole_or_goes_on(released, endpoint):
    finished = released.folder / "out-redo"
    before, texts = commits(finished), [each.text for each in kletter_hpc.documents(finished)]
    assert kletter_hpc.redo(released.config).complete and commits(finished) == before
    status = kletter_hpc.redo(released.config, dir=str(released.folder / "redoing"), until="merge")
    assert [each.text for each in kletter_hpc.documents(status.run)] == texts and not endpoint.calls
    assert kletter_hpc.verify(finished).ok and kletter_hpc.verify(status.run).ok


@with_experiments
def test_trials_are_not_run_again(released, endpoint):
    # An endpoint's address is among the settings of a trial.
    released.set(engine={"url": json.loads((released.out / "run.json").read_bytes())["config"]["engine"]["url"]})
    folders = [released.folder / name for name in ("out-tune", "out-redo-trial")]
    assert all(kletter_hpc.status(folder).complete for folder in folders)
    attempts = [set(folder.glob(f"attempts/{stage}/*")) for folder in folders for stage in ("trial", "judge")]
    assert (
        kletter_hpc.tune(released.config).chosen == "base" and len(kletter_hpc.redo_trial(released.config).points) == 9
    )
    assert [set(folder.glob(f"attempts/{stage}/*")) for folder in folders for stage in ("trial", "judge")] == attempts


@with_experiments
def test_an_ablation_trains_nothing_again(released):
    require_extra("lm_eval", "ablate")
    folder = released.folder / "ablation"
    before = commits(folder / "out")
    results = kletter_hpc.ablate(folder / "ablate.toml")
    assert commits(folder / "out") == before and list(results.arms) == ["shuffled", "annealed"]
    assert kletter_hpc.status(folder / "begun").stages["train"] == {"done": 1}
    assert kletter_hpc.status(folder / "begun").stages["anneal"] == {"waiting": 1}


def test_old_translations_keep_their_recipe_when_the_model_changes(released):
    before = released.status().recipes
    assert released.set(engine={"model": "big"}).run(accept_changes=True).recipes == before
