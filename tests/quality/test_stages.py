import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from kletter_hpc import KletterError
from kletter_hpc.stages.quality.stages import read_pilot
from tests.support import opened


def pilot(project):
    return sorted(read_pilot(opened(project.out)), key=lambda each: each.row)


def scored_windows(project):
    return [line.split() for line in (project.folder / "teacher.log").read_text().splitlines()]


def test_every_document_gets_a_score_beside_it_without_the_source_being_read(scored):
    scored.run(until="translate")
    shards = {path: path.read_bytes() for path in scored.out.glob("translated/*")}
    for parts in scored.out.glob("work/prepare/*/*/parts.zst"):
        parts.write_bytes(bytes(parts.stat().st_size))
    scored.run(until="score")
    table, records = pq.read_table(scored.out / "scores").to_pydict(), scored.translated()
    assert list(zip(table["id"], table["row"], strict=True)) == [(r["id"], r["origin"]["row"]) for r in records]
    ratios = [len(r["text"]) / len(scored.docs[r["origin"]["row"]]["text"]) for r in records]
    assert np.corrcoef(ratios, table["proxy_score"])[0, 1] > 0.9
    assert shards == {path: path.read_bytes() for path in scored.out.glob("translated/*")}
    validation = json.loads((scored.out / "proxy" / "proxy.json").read_bytes())["validation"]
    assert list(validation["by"]["cluster"]) == ["1", "2", "3"] and list(validation["by"]["bucket"]) == ["4k"]
    assert not {0.5, 0.55, 0.6} <= {each["threshold"] for each in validation["thresholds"]}


def test_the_sample_is_proportional_with_a_floor_and_ignores_sharding(scored):
    scored.set(quality={"documents": 150, "floor": 25}).run(until="pilot")
    sample = pilot(scored)
    counts = [sum(each.cluster == cluster for each in sample) for cluster in "123"]
    assert 70 < counts[0] < 120 and 30 < counts[1] < 65 and counts[2] >= 20
    assert sum(1 / each.rate for each in sample if each.cluster == "3") == pytest.approx(30, rel=0.2)
    scored.out = scored.folder / "whole"
    scored.set(run={"dir": "whole"}, translate={"shard_tokens": 10**6}).run(until="pilot")
    assert [(each.row, each.score) for each in pilot(scored)] == [(each.row, each.score) for each in sample]


def test_the_pilot_uses_every_gpu_and_resumes(scored, monkeypatch):
    monkeypatch.setattr("kletter_hpc.teachers.pool._GPU_REQUEST_CHARACTERS", 8000)
    monkeypatch.setenv("FAKE_GPUS", "3")
    monkeypatch.setenv("FAKE_DIES_AT", "6")
    with pytest.raises(KletterError, match="the teacher ended with status 3"):
        scored.run(until="pilot")
    before = scored_windows(scored)
    assert {device for device, _ in before} == {"0", "1", "2"}
    monkeypatch.delenv("FAKE_DIES_AT")
    scored.run(until="pilot")
    assert len(pilot(scored)) == 600
    assert len(scored_windows(scored)) - len(before) <= sum(len(r["text"]) for r in scored.translated()) / 4000 - 9


def test_a_trial_and_changed_settings_rerun_only_what_they_touch(scored, endpoint):
    scored.run(until="score", shards=1)
    assert len(list(scored.out.glob("scores/*"))) == 1
    scored.run(until="score")
    calls, windows = len(endpoint.calls), scored_windows(scored)
    paired = pq.read_table(scored.out / "scores")["proxy_score"].to_pylist()
    assert len(paired) == 600
    scored.set(quality={"features": "paper"}).run(until="score")
    assert pq.read_table(scored.out / "scores")["proxy_score"].to_pylist() != paired
    scored.set(quality={"features": "paired"}).run(until="score")
    assert pq.read_table(scored.out / "scores")["proxy_score"].to_pylist() == paired
    assert (len(endpoint.calls), scored_windows(scored)) == (calls, windows)
    assert scored.verifies()


def test_a_pilot_that_is_too_small_is_named(scored):
    scored.write(scored.docs[:30])
    with pytest.raises(
        KletterError, match="pilot is too small: a proxy needs 100 translated documents, and there are 30"
    ):
        scored.run(until="pilot")


def test_a_proxy_that_has_learnt_nothing_stops_the_run_before_it_filters(scored, monkeypatch):
    monkeypatch.setenv("FAKE_NOISE", "1")
    with pytest.raises(KletterError, match="the proxy has learnt nothing"):
        scored.set(select={}).run(until=None)
    assert not any((scored.out / name).exists() for name in ("proxy", "scores", "splits"))
