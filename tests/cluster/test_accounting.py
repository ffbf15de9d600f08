"""What needs no cluster."""

import os
import threading
import time
from datetime import datetime

import pytest

from kletter_hpc.cluster.survey import gives_up
from kletter_hpc.engines.vllm import VllmConfig
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.engine import share_caches
from kletter_hpc.store.attempts import Attempt, Heartbeat, Place
from kletter_hpc.store.usage import AttemptUsage, add_up
from tests.doubles.text import documents
from tests.support import Project, require_extra, wait_until


def attempt(node, tokens, start=0.0, **parts):
    return AttemptUsage(
        "run", "translate", "0", "1", node, "done", start, 7200, 8, "sacct", useful_tokens=tokens, **parts
    )


def test_an_attempt_over_midnight_is_divided_between_its_days():
    start = datetime(2027, 1, 1, 23).timestamp()
    days = add_up([attempt("n1", 100, start, startup_seconds=1800, lost_seconds=1800)]).by["day"]
    parts = {
        day: (t.startup_gpu_hours, t.generating_gpu_hours, t.lost_gpu_hours, t.useful_tokens) for day, t in days.items()
    }
    assert parts == {"2027-01-01": (4, 4, 0, 50), "2027-01-02": (0, 4, 4, 50)}


def test_a_slow_node_is_named_and_a_slow_start_is_not_one():
    usages = [attempt("n1", 100), attempt("n2", 100), attempt("n3", 60), attempt("n4", 50, startup_seconds=3600)]
    assert add_up(usages).slow_nodes == {"n3": pytest.approx(0.6)}


def test_only_fruitless_attempts_that_were_not_preempted_count():
    def beats(*each):
        return [Heartbeat(stage="", task="", attempt="", place=Place(job="1"), **fields) for fields in each]

    failed, preempted, timed_out, worked = {}, {"signals": ["SIGTERM"]}, {"signals": ["SIGUSR2"]}, {"progressed": True}
    assert gives_up(["1"], beats(failed, timed_out, failed))
    assert not gives_up(["1"], beats(failed, failed, worked, failed, failed, *[preempted] * 9))
    assert gives_up(["1"], beats(worked | {"permanent": True}))


def test_engines_on_one_node_get_their_own_ports_and_caches(tmp_path, tokenizer_folder, monkeypatch):
    require_extra("vllm", "vllm")
    project = Project(tmp_path / "project", "http://127.0.0.1:1/v1", tokenizer_folder)
    project.write(documents(1))
    project.run(until="index")

    def environment(node, first_gpu):
        (tmp_path / node).mkdir(exist_ok=True)
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path / node))
        monkeypatch.setattr(os, "environ", {})
        own = Attempt(RunFolder(project.out), "translate", "0", Place(), threading.Event())
        share_caches(own, VllmConfig(kind="vllm", model="test", args=own.run.config.engine.args).isolate(first_gpu))
        return own, os.environ

    (task, first), (_, second) = environment("n1", 0), environment("n1", 4)
    assert "VLLM_PORT" in first and all(first[name] != second[name] for name in first)
    os.makedirs(first["TRITON_CACHE_DIR"] + "/kernel")
    task.beat.ready = time.time()
    wait_until(lambda: list(project.out.glob("compile-cache/gpu0-*")))
    assert os.listdir(environment("n2", 0)[1]["TRITON_CACHE_DIR"]) == ["kernel"]
    project.set(engine={"args": {"max_num_seqs": 8}}).run(until="index")
    assert not os.path.exists(environment("n2", 0)[1]["TRITON_CACHE_DIR"])
