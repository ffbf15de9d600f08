"""run.max_gpu_hours, without a cluster."""

import shutil
import time

import pytest

import kletter_hpc
from kletter_hpc import KletterError
from kletter_hpc.cluster.spending import affordable, renew_budget
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.engines.openai import OpenAIConfig
from kletter_hpc.stages.translate.stages import TRANSLATE
from kletter_hpc.store.budget import Budget, Meter, write_budget
from tests.doubles.endpoint import slow
from tests.doubles.text import documents
from tests.support import opened


@pytest.fixture
def on_gpus(project, monkeypatch):
    """A project whose engine has 3,600 GPUs, so that each second costs a GPU-hour."""
    monkeypatch.setattr(OpenAIConfig, "gpus", 3600)
    project.set(translate={"shard_tokens": 1000}).write(documents(100))
    return project


def test_a_local_run_stops_and_its_redo_shares_the_limit(on_gpus, endpoint):
    on_gpus.run(shards=1)
    limit = on_gpus.status().gpu_hours + 6
    endpoint.behaviour = slow(0.7)
    for _ in range(2):
        with pytest.raises(KletterError, match=r"run\.max_gpu_hours = .* is used up"):
            on_gpus.set(run={"max_gpu_hours": limit}).run()
        assert limit - 6 < on_gpus.status().gpu_hours < limit and on_gpus.status().problems
    endpoint.behaviour = lambda call: None
    endpoint.calls.clear()
    with pytest.raises(KletterError, match="is used up"):
        kletter_hpc.redo(on_gpus.set(run={"max_gpu_hours": limit - 6}, redo={"where": {"id": {"min": "d"}}}).config)
    assert not endpoint.calls
    assert on_gpus.set(run={"max_gpu_hours": 1000}).run().documents.translated == 100


def test_no_more_shards_start_than_the_limit_can_finish(on_gpus):
    on_gpus.run(shards=2)
    spent = on_gpus.status().gpu_hours
    on_gpus.set(run={"max_gpu_hours": 2.75 * spent}).run(until="index")
    survey = Survey(run := opened(on_gpus.out), ask_slurm=False)
    first, *others = [shard for shard in TRANSLATE.planned(run) if shard not in TRANSLATE.results(run)]
    assert affordable(survey, renew_budget(survey, on_slurm=True), TRANSLATE, [first], others) == others[:2]


def test_an_attempt_counts_what_all_others_have_used_since_the_runner_looked(on_gpus):
    on_gpus.run(until="index")
    run, now = opened(on_gpus.out), time.time()
    write_budget(run, Budget(limit=100, stage_limits={}, spent=30, elsewhere=0, time=now - 3600))
    meters = [Meter(run, "translate", str(number)) for number in range(10)]
    for meter in meters:
        meter.update(8, now - 7200, gap=15)
    assert [meter.is_exhausted for meter in meters] == [False] * 8 + [True] * 2
    assert [meter.was_first for meter in meters[8:]] == [True, False]


def test_spending_is_counted_once_for_a_redo_in_any_folder_and_outlasts_a_purge(on_gpus):
    on_gpus.set(run={"max_gpu_hours": 1000}, redo={"where": {"id": {"min": "d"}}, "engine": {"model": "big"}})
    own = on_gpus.run().gpu_hours
    other = kletter_hpc.redo(on_gpus.config, dir=str(on_gpus.folder / "other"), until="merge").gpu_hours
    on_gpus.run()
    shutil.rmtree(on_gpus.out / "attempts")
    moved = on_gpus.folder.rename(on_gpus.folder.with_name("moved"))
    for folder in ("out", "other"):
        budget = renew_budget(Survey(opened(moved / folder), ask_slurm=False), on_slurm=False).budget
        assert own > 0 < other and budget.spent == pytest.approx(own + other)
