"""A bad engine costs no document, and bad documents stop no shard."""

import asyncio
import json
import random
import socket
import zlib

import pytest

from kletter_hpc import KletterError
from tests.doubles.text import documents, english, german
from tests.support import read_zst


def sick(how, endpoint):
    rng = random.Random(0)
    replies = {
        "fails all but short texts": lambda text: "!!!" if len(text) > 190 else None,
        "turns to noise": lambda text: "!!!" if len(endpoint.calls) > 460 else None,
        "refuses everything": lambda text: 400,
        "is mostly empty": lambda text: "" if rng.random() < 0.8 else None,
        "fails the very last": lambda text: "" if len(endpoint.calls) > 597 else None,
    }
    return lambda call: None if call.is_probe else replies[how](call.text)


SICKNESSES = [
    "turns to noise",
    "refuses everything",
    "is mostly empty",
    "fails the very last",
    "fails all but short texts",
]


@pytest.mark.parametrize("how", SICKNESSES)
def test_an_engine_that_passes_only_the_test_sentence_stops_the_task(project, endpoint, how):
    endpoint.behaviour = sick(how, endpoint)
    project.write(docs := documents(600, 30))
    for _ in range(2):  # The second attempt has only the journal to take its witnesses from.
        with pytest.raises(KletterError, match="rejects none"):
            project.run()
    endpoint.behaviour = lambda call: None
    assert project.run().documents.rejected == 0
    assert project.texts() == [german(doc["text"]) for doc in docs]


@pytest.mark.parametrize("share", [0.2, 0.35])
def test_a_flaky_engine_costs_tries_and_no_document(project, endpoint, share):
    rng = random.Random(1)
    endpoint.behaviour = lambda call: "" if rng.random() < share and not call.is_probe else None
    project.write(documents(600, 30))
    try:
        project.run()
    except KletterError as error:  # By chance, half of the witnesses may fail.
        assert "has gone bad" in str(error)
        endpoint.behaviour = lambda call: None
    assert project.run().documents.rejected == 0


@pytest.mark.parametrize("place", ["longest", "shortest", "first", "anywhere"])
def test_a_shard_with_hopeless_rows_finishes_by_itself(project, endpoint, place):
    words = {"longest": 70, "shortest": 5}.get(place, 30)
    bad = [{"text": english(words, seed).replace(".", " poison.")} for seed in range(60)]
    rows = [*bad, *documents(1900, 30)]
    if place != "first":
        random.Random(0).shuffle(rows)
    endpoint.behaviour = lambda call: "" if "poison" in call.text else None
    project.set(run={"max_reject_share": 0.1}).write(rows)
    status = project.run()
    assert (status.documents.translated, status.rejects) == (1900, {"empty": 60})
    assert status.tokens.rejected == sum(record["source_token_count"] for record in project.rejected())
    assert len(endpoint.document_calls) < 1.15 * (1900 + 4 * 60)


@pytest.mark.parametrize(("count", "concurrency", "attempts"), [(100, 8, 3), (100, 128, 3), (600, 300, 4)])
def test_a_document_that_kills_the_engine_costs_that_document(project, endpoint, count, concurrency, attempts):
    async def dying(call):
        await asyncio.sleep(0.5 if len(endpoint.calls) < concurrency and "poison" not in call.text else 0.002)
        return 404 if "poison" in call.text else None

    endpoint.behaviour, docs = dying, documents(count, 30)
    project.set(engine={"concurrency": concurrency}).write([{"text": f"{english(70)} The poison."}, *docs])
    for _ in range(attempts):
        if (done := project.cli("run", "--until", "translate")).returncode == 0:
            break
    assert project.status().rejects == {"killed_engine": 1}, done.stderr
    assert project.texts() == [german(doc["text"]) for doc in docs] and project.verifies()


def test_an_engine_that_dies_on_every_document_rejects_none(project, endpoint):
    endpoint.behaviour = lambda call: None if call.is_probe else 404
    project.write(documents(5))
    for _ in range(12):
        with pytest.raises(KletterError, match="404"):
            project.run()
    assert project.status().documents.rejected == 0


def test_too_many_rejects_stop_the_run_at_its_first_shards(project, endpoint):
    docs = documents(1000, 30)
    bad = [doc["text"] for doc in docs if zlib.crc32(doc["text"].encode()) % 100 < 35]
    endpoint.behaviour = lambda call: 400 if any(call.text in text for text in bad) else None
    project.set(translate={"shard_tokens": 2500}, select={}).write(docs)
    for _ in range(2):
        with pytest.raises(KletterError, match=r"of the rows were rejected .* run\.max_reject_share"):
            project.run(until=None)
    status = json.loads(project.cli("status", "--json").stdout)
    assert status["stages"]["translate"]["done"] <= 3 < status["stages"]["translate"]["waiting"]
    assert not status["complete"] and "request_refused" in status["problems"][0]["cause"]
    assert not (project.out / "splits").exists()
    assert project.set(run={"max_reject_share": 0.6}).run(until=None).complete


def test_a_failed_trial_holds_up_the_whole_run(project, endpoint):
    endpoint.behaviour = lambda call: 400 if len(call.text) % 3 == 0 and not call.is_probe else None
    project.set(translate={"shard_tokens": 3000, "max_attempts": 1}).write(documents(1000, 30))
    for shards in (1, None):
        with pytest.raises(KletterError, match=r"in 1 of \d+ shards"):
            project.run(shards=shards)
        next(project.out.glob("work/translate/*/*/signals.zst")).unlink()


def test_a_few_long_rejects_count_by_their_tokens(project, endpoint):
    endpoint.behaviour = lambda call: 400 if "poison" in call.text else None
    poisoned = ({"text": english(4000, seed).replace("water", "poison")} for seed in range(3))
    project.write([*documents(300, 30), *poisoned])
    with pytest.raises(KletterError, match=r"1\.0% of the rows were rejected .* hold [45]\d\.\d% of the source tokens"):
        project.run()


def test_a_shard_whose_rejects_stand_out_is_named_with_its_node(project, endpoint):
    docs = documents(1200, 30)
    spoiled = [doc["text"] for doc in docs[305:325:2]]
    endpoint.behaviour = lambda call: 400 if any(call.text in text for text in spoiled) else None
    project.set(translate={"shard_tokens": 1500}).write(docs)
    outliers = project.run(until=None).outliers
    named = {path.name[:6] for path in project.out.glob("rejected/*") if len(read_zst(path)) >= 5}
    assert named and {shard for outlier in outliers for shard in outlier.shards} == named
    sentence = f"Shard {min(named)}, translated on {socket.gethostname()}, rejected"
    assert sentence in project.cli("status").stdout and sentence in (project.out / "report/index.html").read_text()


def test_a_node_whose_rejects_stand_out_is_named(project, endpoint):
    docs = documents(800, 30)
    project.set(translate={"shard_tokens": 2000, "max_attempts": 1}).write(docs)
    project.run(shards=15)
    endpoint.behaviour = lambda call: 400 if len(call.text) % 12 == 0 and not call.is_probe else None
    earlier = set(project.out.glob("attempts/translate/*"))
    project.run()
    for path in set(project.out.glob("attempts/translate/*")) - earlier:
        path.write_text(path.read_text().replace(f'"node":"{socket.gethostname()}"', '"node":"n13"'))
    assert str(project.status().outliers[0]).startswith("The node n13, over")


@pytest.mark.parametrize(
    "settings", [{}, {"run": {"max_reject_share": 1}}, {"translate": {"max_attempts": 1}}], ids=str
)
def test_an_engine_that_begins_to_fail_a_fixed_part_of_all_texts_stops_the_task(project, endpoint, settings):
    def behaviour(call):
        return (
            "" if len(endpoint.calls) > 300 and zlib.crc32(call.text.encode()) % 3 == 0 and not call.is_probe else None
        )

    endpoint.behaviour = behaviour
    project.set(**settings).write(documents(1200, 30))
    with pytest.raises(KletterError, match="has gone bad"):
        project.run()
    endpoint.behaviour = lambda call: None
    assert project.run().documents.rejected == 0


def test_a_sick_engine_is_found_among_rows_that_need_none_and_after_a_crash(project, endpoint):
    project.set(engine={"concurrency": 64}).write([*({"text": str(i)} for i in range(600)), *documents(20)])
    for status, message in ((404, "404"), (400, "20 of 20 documents failed")):
        endpoint.behaviour = lambda call: None if call.is_probe else status  # noqa: B023
        with pytest.raises(KletterError, match=message):
            project.run()
    endpoint.behaviour = lambda call: None
    assert project.run().documents.rejected == 0


def test_an_engine_that_dies_on_many_documents_keeps_none_rejected(project, endpoint):
    endpoint.behaviour = lambda call: 404 if "poison" in call.text else None
    project.write([*documents(40), *({"text": f"{english(9, seed)} The poison."} for seed in range(12))])
    for _ in range(30):
        with pytest.raises(KletterError) as error:
            project.run()
        if "has died on 11 documents" in str(error.value):
            break
    endpoint.behaviour = lambda call: None
    assert "has died on 11" in str(error.value) and project.run().documents.rejected == 0
