"""Each archive is what a release wrote from made-up text: a finished run, and one stopped before a commit."""

import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

import kletter_hpc
from tests.doubles import teacher
from tests.doubles.text import german

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, project, endpoint):
    with tarfile.open(request.param) as archive:
        archive.extractall(project.folder, filter="data")
    shutil.rmtree(project.folder / "teacher")
    project.settings = tomllib.loads(project.config.read_text())
    return teacher.install(project).set(engine={"url": endpoint.url})


def test_a_finished_run_opens_whole_and_nothing_but_its_report_is_made_again(released, endpoint):
    assert kletter_hpc.verify(released.out).ok
    documents = list(kletter_hpc.documents(released.out, sources=True))
    assert len(documents) == 150
    pairs = [{"src": each.source, "mt": each.text} for each in documents]
    scores = [row["proxy_score"] for row in kletter_hpc.score(released.out / "proxy", pairs)]
    assert scores == pytest.approx([each.proxy_score for each in documents], abs=1e-6)

    before = set(released.out.glob("work/*/*.json"))
    assert released.run(until=None).complete and not endpoint.calls
    assert {path.parent.name for path in before ^ set(released.out.glob("work/*/*.json"))} <= {"report"}


def test_a_stopped_run_goes_on_from_its_journal(released, endpoint):
    released.out = released.folder / "begun"
    status = released.set(run={"dir": "begun"}).run()
    assert status.documents.translated == 151 and released.verifies()
    assert 0 < len(endpoint.document_calls) < 60


def test_a_finished_run_can_be_redone(released):
    released.run(until="score")
    status = kletter_hpc.redo(released.set(redo={"engine": {"model": "big"}}).config, until="merge")
    documents = list(kletter_hpc.documents(status.run))
    assert status.models == {"test": 150, "big": 1} and {each.record["model"] for each in documents} == {"test", "big"}
    assert documents[-1].text == german("This holds the poison.")
