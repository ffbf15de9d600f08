import asyncio
import random
import signal
import time
import zlib

import pytest

from tests.doubles.endpoint import slow
from tests.doubles.text import documents, english, german
from tests.support import wait_until

SLOTS = 8


def corpus(seed):
    """Ids repeat, as they do in the corpora on which datatrove's resume loses documents."""
    docs = documents(240, seed=seed)
    docs[20:240:40] = [{"text": english(2000, seed + i)} for i in range(6)]
    return [*(doc | {"id": i % 5} for i, doc in enumerate(docs)), b"bad", {"text": "This holds the poison."}]


async def context_dependent(call):
    """Deterministic, and shows in its output which context it was given."""
    await asyncio.sleep(0.06)
    mark = "".join(" auch" if bit == "1" else " noch" for bit in f"{zlib.crc32(call.context.encode()) % 8:03b}")
    return "" if "poison" in call.text else german(call.text) + mark * bool(call.context)


def prepared(make_project, name, seed):
    project = make_project(name).set(translate={"chunk_tokens": 150, "shard_tokens": 12_000})
    project.write(corpus(seed))
    return project


def test_random_kills_leave_the_output_of_an_undisturbed_run(make_project, endpoint):
    seed = 1
    endpoint.behaviour, rng = context_dependent, random.Random(seed)
    calm, killed = prepared(make_project, "calm", seed), prepared(make_project, "killed", seed)
    calm.run()
    needed, kills = len(endpoint.document_calls), 0
    while True:
        process, until = killed.spawn(), len(endpoint.calls) + rng.randint(0, 130)
        wait_until(lambda: len(endpoint.calls) >= until or process.poll() is not None, pause=0.005)  # noqa: B023
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        if process.wait() == 0:
            break
        kills += 1
        assert all(record in calm.translated() for record in killed.translated()[::25])  # whole, at every moment
    assert kills >= 3
    assert (killed.translated(), killed.rejected()) == (calm.translated(), calm.rejected())
    assert killed.verifies()
    a_second = SLOTS / 0.06
    assert len(endpoint.document_calls) - 2 * needed <= kills * (SLOTS + a_second)


def test_two_attempts_at_once_leave_the_output_of_one(make_project, endpoint):
    endpoint.behaviour = context_dependent
    calm, raced = prepared(make_project, "calm", 3), prepared(make_project, "raced", 3)
    calm.run()
    assert [process.wait() for process in [raced.spawn(), raced.spawn()]] == [0, 0]
    assert (raced.translated(), raced.rejected()) == (calm.translated(), calm.rejected())
    assert raced.verifies()
    assert not list(raced.out.glob("work/translate/*/*/journal"))


def test_an_attempt_taken_for_dead_cannot_touch_the_committed_shard(project, endpoint):
    endpoint.behaviour = slow(0.05)
    project.write(documents(200))
    zombie = project.spawn()
    wait_until(lambda: len(endpoint.calls) > 60)
    zombie.send_signal(signal.SIGSTOP)
    project.run()
    committed = (project.out / "translated" / "000000.jsonl.zst").read_bytes()
    endpoint.behaviour = lambda call: german(call.text) + " Anders."
    zombie.send_signal(signal.SIGCONT)
    assert zombie.wait() == 0
    assert (project.out / "translated" / "000000.jsonl.zst").read_bytes() == committed
    assert project.verifies()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_long_document_resumes_at_its_chunk(project, endpoint, number):
    text = english(3000)
    endpoint.behaviour = lambda call: asyncio.sleep(600) if len(endpoint.calls) == 11 else None
    project.set(translate={"chunk_tokens": 150}).write([{"text": text}])
    process = project.spawn()
    wait_until(lambda: len(endpoint.document_calls) == 10)
    process.send_signal(number)
    assert process.wait() != 0
    assert "Traceback" not in (project.folder / "spawned.log").read_text()
    project.run()
    interrupted, resumed = endpoint.document_calls[9:11]
    assert resumed.body["messages"] == interrupted.body["messages"]
    assert project.texts() == [german(text)]


def test_a_torn_and_corrupted_journal_costs_only_those_records(project, endpoint):
    docs = documents(60)
    endpoint.behaviour = lambda call: 401 if len(endpoint.calls) > 40 else None
    project.set(engine={"concurrency": 1}).write(docs)
    assert project.cli("run").returncode == 1
    [journal] = project.out.glob("work/translate/*/*/journal")
    lines = journal.read_bytes().splitlines(keepends=True)
    lines[5], lines[-1] = lines[5].replace(b" und ", b" UND ").replace(b"e", b"a"), lines[-1][:50]
    journal.write_bytes(b"".join(lines))
    for heartbeat in project.out.glob("attempts/translate/*"):
        heartbeat.write_bytes(b"")
    endpoint.behaviour = lambda call: None
    endpoint.calls.clear()
    project.run()
    assert len(endpoint.document_calls) == 60 - len(lines) + 2
    assert project.texts() == [german(doc["text"]) for doc in docs]
