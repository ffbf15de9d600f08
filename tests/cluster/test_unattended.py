"""What happens to a run while nobody is watching."""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import kletter_hpc
from tests.doubles.text import documents
from tests.support import wait_until


def translate_attempts(project):
    return len(list(project.out.glob("attempts/translate/*")))


def test_too_many_rejects_stop_an_array_at_its_first_shards(cluster, project, endpoint):
    project.begin(endpoint, shards=10, per_shard=40, max_parallel=1).set(translate={"max_attempts": 1}, select={})
    endpoint.behaviour = lambda call: 400 if len(call.text) % 5 < 2 and not call.is_probe else None
    project.run(until="index")
    assert project.cli("submit").returncode == 0
    cluster.drain()
    status = json.loads(project.cli("status", "--json").stdout)
    assert not status["complete"] and "max_reject_share" in status["problems"][0]["cause"]
    assert translate_attempts(project) <= 3 and not (project.out / "splits").exists()
    done = project.cli("submit")
    assert done.returncode == 1 and "max_reject_share" in done.stderr and not cluster.jobs()


def test_an_engine_that_fails_every_shard_is_not_started_for_all_of_them(cluster, project, endpoint):
    project.begin(endpoint, shards=8, per_shard=6, max_parallel=1).run(until="index")
    endpoint.behaviour = lambda call: None if call.is_probe else 400
    done = project.cli("submit", "--wait")
    assert done.returncode == 1 and "3 of 8 unfinished tasks cannot progress" in done.stderr
    cluster.drain()
    assert translate_attempts(project) == 3 and "no further ones start" in project.cli("status").stdout
    endpoint.behaviour = lambda call: None
    assert project.set(slurm={"max_parallel": None}).cli("submit").returncode == 0
    project.finishes(cluster)


def test_a_document_that_kills_the_engine_is_found_unattended(cluster, project, endpoint):
    project.begin(endpoint).write([{"text": "This holds the poison. " * 40}, *project.docs])
    endpoint.behaviour = lambda call: 404 if "poison" in call.text else None
    project.set(translate={"shard_tokens": 10**6}).run(until="index")
    assert project.cli("submit").returncode == 0
    project.finishes(cluster)
    assert project.status().rejects == {"killed_engine": 1}


def test_a_purge_while_jobs_are_queued_is_mended_without_gpus(cluster, project, endpoint):
    held = {"sbatch": {"hold": True}}
    project.begin(endpoint, shards=3, per_shard=20, select=held).set(select={"formats": ["jsonl"]}).gate.set()
    project.run()
    calls = len(endpoint.calls)
    [array] = kletter_hpc.submit(project.config).job_ids
    project.set(slurm={"select": None}).run(until="index")
    shutil.rmtree(project.out / "work")
    cluster.call("scontrol", "release", array)
    project.finishes(cluster)
    assert project.status().complete and len(endpoint.calls) == calls
    assert len(project.split("unfiltered")) + len(project.split("validation")) == 60
    assert kletter_hpc.usage(project.config).total.gpu_hours == 0


def test_a_copy_of_a_run_has_jobs_of_its_own(cluster, project, endpoint):
    jobs = project.begin(endpoint).halfway(cluster)
    copy = project.folder.with_name("copy")
    subprocess.run(["cp", "-r", project.folder, copy], check=True)
    assert kletter_hpc.cancel(copy / "out") == 0
    submission = kletter_hpc.submit(copy / "run.toml")
    assert len(submission.tasks) == 1 and len(cluster.jobs("kletter-followup")) == 2
    assert kletter_hpc.cancel(copy / "run.toml") == 2
    assert jobs.items() <= cluster.jobs("kletter-translate", "RUNNING").items()
    project.finishes(cluster)


def test_the_throttle_holds_across_arrays_and_plain_submits(cluster, project, endpoint):
    """The cluster's arrays hold five tasks. Two of the first shards wait until all others have ended."""
    project.begin(endpoint, shards=12, per_shard=3, gpus_per_node=1, max_parallel=9).run(until="index")
    slow_documents = {each["text"] for each in project.docs[8:10] + project.docs[26:28]}

    async def behaviour(call):
        while call.text in slow_documents and not project.gate.is_set():
            await asyncio.sleep(0.05)

    endpoint.behaviour = behaviour
    assert project.cli("submit", "--max-parallel", "5").returncode == 0
    assert "stays at 5" in project.cli("submit").stderr
    running = []

    def only_the_slow_are_left():
        running.append(len(cluster.jobs("kletter-translate", "RUNNING")))
        states = project.status().stages["translate"]
        return set(states) == {"done", "running"} and states["running"] <= 4

    wait_until(only_the_slow_are_left, 150, pause=0.2)
    assert max(running) <= 5 and project.status().stages["translate"]["done"] >= 8
    project.finishes(cluster)


@pytest.mark.parametrize(("fault", "said"), [("exit 3", "failed"), ("sleep 600", "timed out")])
def test_a_follow_up_is_tried_again(cluster, project, endpoint, fault, said):
    once = f"[ -e '{project.folder}/seen' ] || {{ touch '{project.folder}/seen'; {fault}; }}"
    project.begin(endpoint, followup={"time": 1, "setup": [once]})
    kletter_hpc.submit(project.config)
    wait_until(lambda: cluster.jobs("kletter-translate", "RUNNING"), 120, pause=0.3)
    assert f"{said}, and was tried again" in project.cli("status").stdout
    project.finishes(cluster)


def test_a_follow_up_that_keeps_failing_is_named(cluster, project, endpoint):
    kletter_hpc.submit(project.begin(endpoint, followup={"setup": ["echo no such module; exit 3"]}).config)
    cluster.drain()
    [problem] = project.status().problems
    assert "has failed 4 times" in problem.cause and "no such module" in Path(problem.log).read_text()


def test_verify_runs_as_an_array(cluster, project, endpoint):
    project.set(translate={"shard_tokens": 400}, slurm={}).write(documents(60))
    project.run()
    assert kletter_hpc.verify(project.config, slurm=True).translated == 60
    path = project.out / "translated" / "000007.jsonl.zst"
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    done = project.cli("verify", "--slurm")
    assert done.returncode == 1 and "000007.jsonl.zst is not what was committed" in done.stderr
    assert "checked here" not in done.stderr and "verifies the run in 2 parts" in done.stderr


def test_rebuilding_lost_files_leaves_the_throttle_of_a_running_array(cluster, project, endpoint):
    project.begin(endpoint, shards=3, gpus_per_node=1, max_parallel=1).allowed = 5
    [job] = project.halfway(cluster)
    next(project.out.glob("work/prepare/*.json")).unlink()
    assert kletter_hpc.submit(project.config).stage == "prepare"
    assert "ArrayTaskThrottle=1 " in cluster.call("scontrol", "-o", "show", "job", job.partition("_")[0])
    project.finishes(cluster)
