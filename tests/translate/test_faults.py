"""Engine and disk faults, among them all those on which datatrove loses documents or stops for good."""

import asyncio
import errno
import random
import resource
import threading
import time
from collections import Counter
from itertools import count

import pytest

from kletter_hpc import KletterError
from kletter_hpc.store import files
from tests.doubles.endpoint import slow
from tests.doubles.text import documents, german

DOCS = documents(30)
RIGHT = [german(doc["text"]) for doc in DOCS]


def assert_a_rerun_completes(project, endpoint):
    assert project.rejected() == [] and project.status().documents.rejected == 0
    endpoint.behaviour = lambda call: None
    project.run()
    assert project.texts() == RIGHT
    assert project.verifies()


@pytest.mark.parametrize("fault", [500, 503, 429, "", ("Der", "length"), ("Der", "abort"), (None, "stop")], ids=str)
def test_a_passing_fault_costs_nothing(project, endpoint, fault):
    seen = Counter()

    def once(call):
        seen[call.text] += 1
        return fault if seen[call.text] == 1 and not call.is_probe else None

    endpoint.behaviour = once
    project.write(DOCS)
    project.run()
    assert project.texts() == RIGHT


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (400, "request_refused"),
        (403, "request_refused"),
        (500, "request_failed"),
        ("", "empty"),
        (("Der Anfang", "length"), "cut_off"),
        (("Der", "content_filter"), "aborted"),
    ],
    ids=str,
)
def test_a_document_that_always_fails_costs_that_document(project, endpoint, fault, reason):
    endpoint.behaviour = lambda call: fault if "poison" in call.text else None
    project.write([*DOCS[:9], {"id": "bad", "text": "This holds the poison."}, *DOCS[9:]])
    status = project.run()
    assert project.texts() == RIGHT
    [record] = project.rejected()
    assert (record["id"], record["reason"], record["source"]) == ("bad", reason, "This holds the poison.")
    assert record["last_attempt"] == (fault[0] if isinstance(fault, tuple) else "")
    assert status.rejects == {reason: 1} and status.retries == {reason: 4}
    assert "poison" not in endpoint.calls[-1].text  # The engine was seen to work after the last try.


def test_a_request_that_hangs_times_out(project, endpoint):
    endpoint.behaviour = lambda call: (
        asyncio.sleep(600) if call.text == DOCS[3]["text"] and len(endpoint.calls) < 32 else None
    )
    project.set(engine={"timeout": 3}).write(DOCS)
    project.run()
    assert project.texts() == RIGHT


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 500, "answered 500"),
        (lambda: 400, "answered 400"),
        (lambda: 429, "quota"),
        (lambda: 401, "OPENAI_API_KEY"),
        (lambda: "", r"cannot translate a plain test sentence \(empty"),
        (lambda: ("!" * 200, "length"), "cannot translate a plain test sentence"),
        (lambda: asyncio.sleep(600), "did not answer in time"),
    ],
)
def test_a_broken_engine_stops_the_task_and_rejects_nothing(project, endpoint, fault, message):
    endpoint.behaviour = lambda call: fault() if len(endpoint.calls) > 15 else None
    project.set(engine={"timeout": 3}).write(DOCS)
    with pytest.raises(KletterError, match=message):
        project.run()
    endpoint.calls.clear()
    assert_a_rerun_completes(project, endpoint)
    assert len(endpoint.document_calls) <= len(DOCS) - 7


def test_an_unreachable_endpoint_is_named(project, endpoint):
    endpoint.stop()
    project.write(DOCS)
    done = project.cli("run")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"{endpoint.url} cannot be reached" in done.stderr
    endpoint.start()
    assert_a_rerun_completes(project, endpoint)


def test_an_outage_is_waited_out_and_uses_up_no_attempt(project, endpoint):
    def restart():
        endpoint.stop()
        time.sleep(9)
        endpoint.start()

    def behaviour(call):
        if len(endpoint.calls) == 12:
            threading.Thread(target=restart).start()
        return slow(0.05)(call)

    endpoint.behaviour = behaviour
    project.set(engine={"retry_seconds": 30}, translate={"max_attempts": 1}).write(DOCS)
    assert project.run().retries == {}
    assert project.texts() == RIGHT


def test_a_flaky_endpoint_rejects_nothing(project, endpoint):
    rng = random.Random(0)
    endpoint.behaviour = lambda call: rng.choice([None, None, None, 500, 429])
    project.set(engine={"concurrency": 30, "retry_seconds": 30}).write(DOCS)
    project.run()
    assert project.texts() == RIGHT


def test_a_model_that_passes_only_the_probe_is_stopped_early(project, endpoint):
    endpoint.behaviour = lambda call: None if call.is_probe else ""
    project.write(documents(2000))
    with pytest.raises(KletterError, match="documents failed, mostly as empty"):
        project.run()
    assert len(endpoint.document_calls) < 1000
    endpoint.behaviour = lambda call: None
    assert project.set(engine={"model": "a better one"}).run().documents.translated == 2000


def test_an_engine_that_aborts_all_but_the_probe_rejects_nothing(project, endpoint):
    endpoint.behaviour = lambda call: None if call.is_probe else ("Der", "abort")
    project.write(DOCS)
    with pytest.raises(KletterError, match="30 of 30 documents failed, mostly as aborted"):
        project.run()
    assert_a_rerun_completes(project, endpoint)


def test_a_document_that_crashes_the_server_costs_only_itself(project, endpoint, monkeypatch):
    monkeypatch.setattr("kletter_hpc.engines.openai._TRIES", 1)
    down = {"until": 0}

    async def crashing(call):
        if "poison" in call.text:
            down["until"] = time.monotonic() + 0.5
        await asyncio.sleep(0.1)
        return 503 if time.monotonic() < down["until"] else None

    endpoint.behaviour = crashing
    project.set(engine={"retry_seconds": 20}).write([{"text": "This holds the poison. " * 9}, *DOCS])
    assert project.run().rejects == {"request_failed": 1}
    assert project.texts() == RIGHT


@pytest.mark.parametrize("limit", [5000, 9000])
def test_a_disk_that_fills_stops_the_task(project, endpoint, limit):
    project.write(DOCS)
    project.run(until="index")
    done = project.cli("run", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    assert done.returncode == 1 and "File too large" in done.stderr and "Traceback" not in done.stderr
    assert project.translated() == [] and project.status().documents.translated < len(DOCS)
    assert_a_rerun_completes(project, endpoint)


def test_an_output_that_cannot_be_written_stops_the_task(project, endpoint):
    project.write(DOCS)
    project.run(until="index")
    (project.out / "translated").write_text("in the way")
    with pytest.raises(KletterError, match="translated"):
        project.run()
    (project.out / "translated").unlink()
    assert_a_rerun_completes(project, endpoint)
    assert len(endpoint.document_calls) == len(DOCS)


def test_no_space_at_any_step_of_a_commit(make_project, endpoint, monkeypatch):
    sync, failed_at = files.sync, []

    def fails_from(step, calls):
        def failing(path):
            calls.append(path)
            if len(calls) >= step:
                raise OSError(errno.ENOSPC, "No space left on device")
            sync(path)

        return failing

    for step in count(1):
        project, calls = make_project(f"step {step}"), []
        project.write(DOCS)
        project.run(until="index")
        with monkeypatch.context() as patch:
            patch.setattr(files, "sync", fails_from(step, calls))
            try:
                project.run()
                break
            except (KletterError, OSError) as error:
                assert "No space left on device" in str(error)
        failed_at.append(calls[step - 1].name)
        assert project.texts() in ([], RIGHT)
        assert_a_rerun_completes(project, endpoint)
    assert len(calls) == step - 1 and project.texts() == RIGHT
    assert {"translated.zst", "translated"} <= set(failed_at)
    assert any(name.startswith(".000000.json") for name in failed_at)  # This is the draft of the manifest.
