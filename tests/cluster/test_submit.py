import json
import os
import re
import sys
import time

import pytest

import kletter_hpc
from kletter_hpc.stages.quality.stages import read_pilot
from tests.cluster.harness import in_parallel
from tests.support import opened, wait_until


def translate_rows(cluster, project):
    tickets = [json.loads(path.read_bytes()) for path in project.out.glob("jobs/*.json")]
    ids = ",".join(array["id"] for ticket in tickets if ticket["stage"] == "translate" for array in ticket["arrays"])
    return cluster.call("sacct", "-DXnP", "-j", ids, "-o", "JobID,State").splitlines()


def test_one_submit_drives_every_stage_within_the_array_limit(cluster, project, endpoint):
    project.begin(endpoint, shards=7, per_shard=10, setup=["echo set-up ran"], gpus_per_node=4).gate.set()
    submission = kletter_hpc.submit(project.config)
    assert (submission.stage, len(submission.job_ids)) == ("prepare", 1)
    project.finishes(cluster)
    assert len(endpoint.document_calls) == len(project.docs)
    assert sorted(row.split("|")[1] for row in translate_rows(cluster, project)) == ["COMPLETED"] * 7
    logs = project.folder / "logs" / "out"
    assert len(list(logs.glob("translate-00000?-*.log"))) == 7
    assert all("set-up ran" in log.read_text() for log in logs.glob("slurm/*.out"))
    again = project.cli("submit")
    assert (again.returncode, again.stdout, cluster.jobs()) == (0, "", {})


def test_submits_at_once_and_again_queue_no_task_twice(cluster, project, endpoint):
    project.begin(endpoint, shards=3).run(until="index")
    results = in_parallel(*[lambda: project.cli("submit")] * 3)
    assert [done.returncode for done in results] == [0, 0, 0]
    assert project.cli("submit").stdout == ""
    assert (len(cluster.jobs("kletter-translate")), len(cluster.jobs("kletter-followup"))) == (3, 1)
    project.finishes(cluster)
    assert len(translate_rows(cluster, project)) == 3


def test_wait_until_and_shards(cluster, project, endpoint):
    project.begin(endpoint, shards=3, per_shard=10).gate.set()
    assert project.cli("submit", "--until", "index", "--wait").returncode == 0
    assert project.status().stages["translate"] == {"waiting": 3}
    kletter_hpc.submit(project.config, shards=1, wait=True)
    cluster.drain(30)
    assert project.status().stages["translate"] == {"done": 1, "waiting": 2}
    plan = project.cli("submit", "--dry-run").stdout
    assert "of which 2 to translate" in plan and "this run's measured rate" in plan


def test_the_throttle_of_a_running_array_changes(cluster, project, endpoint):
    project.begin(endpoint, shards=4, gpus_per_node=2, max_parallel=1).allowed = 5
    assert len(project.halfway(cluster)) == 1
    assert project.status().stages["translate"] == {"running": 1, "queued": 3}
    assert project.cli("submit", "--max-parallel", "3").returncode == 0
    wait_until(lambda: len(cluster.jobs("kletter-translate", "RUNNING")) == 3, pause=0.3)
    project.finishes(cluster)
    assert len(translate_rows(cluster, project)) == 4


@pytest.mark.parametrize("whose", ["site", "config"])
def test_a_submit_limit_is_kept(cluster, project, endpoint, whose):
    project.begin(endpoint, shards=5, per_shard=5, **{"max_jobs": 4} if whose == "config" else {}).run(until="index")
    limit = ["sacctmgr", "-i", "modify", "user", "root", "set"]
    try:
        if whose == "site":
            cluster.call(*limit, "MaxSubmitJobs=4")
            time.sleep(1)
        project.allowed = 0
        assert 2 <= len(kletter_hpc.submit(project.config).tasks) <= 3
        project.finishes(cluster)
    finally:
        if whose == "site":
            cluster.call(*limit, "MaxSubmitJobs=-1")


def test_a_dry_run_shows_the_scripts_and_changes_nothing(cluster, project, endpoint):
    translate = {"container": "env A=1", "python": sys.executable, "constraint": None}
    project.begin(endpoint, shards=4, account="root", sbatch={"mail-type": "FAIL"}, translate=translate)
    done = project.cli("submit", "--dry-run", "--scripts")
    assert done.returncode == 0, done.stderr
    scripts = dict(re.findall(r"# ---- (\w+)(.*?)(?=# ----|\Z)", done.stdout, re.DOTALL))
    assert [name for name, text in scripts.items() if "--gpus-per-node=8" in text] == ["translate"]
    assert all("--account=root" in text and "--mail-type=FAIL" in text for text in scripts.values())
    assert f"env A=1 {sys.executable} -u" in scripts["translate"]
    assert not re.search("--(qos|wckey|mem)", done.stdout)
    assert re.match(r"input: +120 rows.*\nshards: [45],.*\nGPU-hours: .*estimated.*\ndays: ", done.stdout)
    assert not project.out.exists() and not cluster.jobs()


@pytest.mark.parametrize(
    ("slurm", "message"),
    [
        ({"translate": {"partition": "nowhere"}}, "slurm.translate: .*partition nowhere.*[Ii]nvalid partition"),
        ({"gpus_per_node": 9}, "9 GPUs"),
        ({"translate": {"python": "/no/python"}}, "interpreter of translate: /no/python cannot run it"),
    ],
)
def test_what_would_fail_later_fails_now_and_queues_nothing(cluster, project, endpoint, slurm, message):
    project.begin(endpoint, **slurm)
    for command, stream in (("submit", "stderr"), ("doctor", "stdout")):
        done = project.cli(command)
        assert done.returncode == 1 and re.search(message, getattr(done, stream)) and "Traceback" not in done.stderr
    assert not cluster.jobs()


def test_a_refused_array_takes_its_follow_up_with_it(cluster, project, endpoint):
    project.begin(endpoint, prepare={"partition": "nowhere"})
    done = project.cli("submit", "--no-checks")
    assert done.returncode == 1 and "nvalid partition" in done.stderr and "Traceback" not in done.stderr
    assert not cluster.jobs()


def test_a_missing_sbatch_is_named(cluster, project, endpoint):
    project.begin(endpoint).env["PATH"] = os.path.dirname(sys.executable)
    done = project.cli("submit")
    assert done.returncode == 1 and "`sbatch` is not on the PATH" in done.stderr
    assert not project.out.exists()


def test_doctor_passes_a_sound_config_and_tries_the_endpoint(cluster, project, endpoint):
    project.begin(endpoint)
    done = project.cli("doctor")
    assert done.returncode == 0 and "endpoint: it translates" in done.stdout and "disk:" in done.stdout
    assert "warning GPUs: each task is given 8" in done.stdout
    endpoint.behaviour = lambda call: 404
    assert "error   endpoint" in project.cli("doctor").stdout


def test_real_comet_scores_the_pilot_in_its_own_environment(tiny_comet, cluster, project, endpoint):
    project.begin(endpoint, shards=2, per_shard=60, pilot={"gpus_per_node": 0, "python": tiny_comet["python"]})
    project.set(quality={"model": tiny_comet["model"]}).gate.set()
    done = project.cli("submit", "--until", "pilot", "--wait")
    assert done.returncode == 0, done.stderr
    scores = [each.score for each in read_pilot(opened(project.out))]
    assert len(scores) == 120 and len(set(scores)) > 100


def test_the_later_stages_run_as_arrays_and_the_report_has_the_gpu_hours(cluster, scored):
    slurm = {"gpus_per_node": 8, "pilot": {"setup": ["sleep 1"]}}  # sacct counts whole seconds
    scored.set(slurm=slurm, select={"file_tokens": 20_000}).run()
    done = scored.cli("submit", "--wait")
    assert done.returncode == 0, done.stderr
    assert scored.status().complete and scored.verifies()
    figures = json.loads((scored.out / "report" / "figures.json").read_bytes())
    assert list(figures["gpu_hours"]) == ["pilot"] and figures["splits"]["better-half"]["documents"] > 200
