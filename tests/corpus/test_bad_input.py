"""The input faults on which datatrove loses documents or stops for good."""

import gzip
import io
from compression import zstd

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kletter_hpc import KletterError
from kletter_hpc.stages.prepare import plan
from tests.doubles.text import documents, german
from tests.support import jsonl

BAD = [
    (b'{"id": "x", "text": "cut of', "malformed_json"),
    (b"[1, 2]", "not_an_object"),
    (b'{"text": "caf\xe9"}', "invalid_utf8"),
    (b'{"text": "half \\ud83d a pair"}', "invalid_utf8"),
    (b'{"id": "y"}', "missing_text"),
    (b'{"text": null}', "missing_text"),
    (b'{"text": " \\n"}', "empty_text"),
    (b"[" * 100_000, "malformed_json"),
    (b'{"text": "%b"}' % (b"a" * (3 << 20)), "too_large"),
]


def test_a_bad_row_costs_that_row(project):
    docs = documents(len(BAD) + 1)
    rows = [docs[0]] + [row for (line, _), doc in zip(BAD, docs[1:], strict=True) for row in (line, b"", doc)]
    project.set(input={"max_row_mb": 1}).write(rows)
    done = project.cli("run")
    assert (done.returncode, done.stdout) == (0, "")
    assert f"{len(BAD)} rejected" in done.stderr
    assert project.texts() == [german(doc["text"]) for doc in docs]
    rejected = project.rejected()
    assert [(r["origin"]["row"], r["reason"]) for r in rejected] == [(2 * i + 1, r) for i, (_, r) in enumerate(BAD)]
    assert rejected[0]["source"] == BAD[0][0].decode()
    assert project.verifies()


def test_many_rejects_fail_the_run_but_lose_nothing(project):
    project.write(documents(20) + [b"nonsense"] * 11)
    done = project.cli("run")
    assert done.returncode == 1
    assert "11 malformed_json" in done.stderr and "max_reject_share" in done.stderr
    assert project.verifies()
    assert project.set(run={"max_reject_share": 0.5}).cli("run").returncode == 0


def parquet(data):
    pq.write_table(pa.Table.from_pylist(documents(3000)), output := io.BytesIO())
    return output.getvalue()


@pytest.mark.parametrize(
    ("suffix", "encode"), [("jsonl.zst", zstd.compress), ("json.gz", gzip.compress), ("parquet", parquet)]
)
def test_a_truncated_file_stops_the_task_until_it_is_replaced(project, monkeypatch, suffix, encode):
    monkeypatch.setattr(plan, "_TASK_FILES", 1)
    whole = encode(jsonl(documents(3000)))
    project.write(documents(5), "a.jsonl")
    project.write(whole[: len(whole) // 2], f"b.{suffix}")
    with pytest.raises(KletterError, match=f"b.{suffix} is truncated or damaged"):
        project.run()
    assert "truncated" in project.status().problems[0].cause
    [kept] = project.out.glob("work/prepare/*.json")
    before = kept.read_bytes()
    project.write(whole, f"b.{suffix}")
    assert project.run(until="index").documents.total == 3005
    assert kept.read_bytes() == before


def test_a_later_file_with_other_fields_stops_the_task(project):
    project.write(documents(3), "a.jsonl")
    project.write([{"content": "text"}] * 2000, "b.jsonl")
    with pytest.raises(KletterError, match=r"b.jsonl can be used .*the fields are content"):
        project.run()
