"""Measured: what thousands of shards cost, with 1 ms added to each metadata call as on Lustre.

The shards are tiny, and each has had four attempts. SLURM is not asked, so the poll of `submit --wait` and the
follow-up job are the same work here: updating the folder, and finding the state of each unfinished task.
"""

import sys
import threading
import time

import kletter_hpc
from benchmarks.common import report, scratch_project
from kletter_hpc.cluster.survey import Survey
from kletter_hpc.runner.goal import Goal
from kletter_hpc.runner.graph import Work
from kletter_hpc.runner.kinds import folder_at
from kletter_hpc.runner.local import do_work
from kletter_hpc.runner.upkeep import update
from kletter_hpc.store.attempts import Heartbeat
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint
from tests.doubles.file_calls import file_calls
from tests.doubles.text import english

TARGET_SECONDS = 30


def timed(project, name, action, has_target=False):
    with file_calls(project.out, 0.001) as calls:
        began = time.monotonic()
        result = action()
        seconds = time.monotonic() - began
    report(f"  {name}", f"{len(calls):7,} calls {seconds:6.2f} s", has_target and "30 s", seconds < TARGET_SECONDS)
    return result


def follow_up(project):
    run = folder_at(project.out)
    work = update(run, Goal())
    Survey(run, ask_slurm=False).states(work.stage, work.tasks)
    return work


def do(project, work, tasks):
    do_work(folder_at(project.out), Work(work.stage, tasks), threading.Event())


def add_earlier_attempts(project):
    for path in project.out.glob("attempts/translate/*.json"):
        if not (beat := Heartbeat.read(path)).earlier:
            beat.earlier = [beat.model_copy(update={"attempt": str(number), "earlier": []}) for number in range(3)]
            for earlier in (*beat.earlier, beat):
                path.with_name(f"{beat.task}.{earlier.attempt}.json").write_bytes(earlier.encode())


def measure_run(project, endpoint, shards):
    project.write([{"text": english(20 + i % 20, i), "cluster_id": i % 20} for i in range(2 * shards)])
    tokens = project.run(until="index").tokens.source
    project.set(translate={"shard_tokens": -(-tokens // shards)}).run(until="index")
    work = follow_up(project)
    print(f"{len(work.tasks):,} shards")
    do(project, work, work.tasks[: len(work.tasks) * 4 // 5])
    add_earlier_attempts(project)
    timed(project, "status, four fifths through translate", project.status, True)
    timed(project, "the first follow-up or poll there", lambda: follow_up(project), True)
    while (work := timed(project, "follow-up or poll", lambda: follow_up(project), True)).stage.name != "report":
        timed(project, f"one {work.stage.name} task", lambda: do(project, work, work.tasks[:1]))
        if work.tasks[1:]:
            do(project, work, work.tasks[1:])
        endpoint.calls.clear()
    timed(project, "kletter report", lambda: kletter_hpc.report(project.config))
    timed(project, "status of the finished run", project.status, True)
    timed(project, "the look at every file that run and submit begin with", lambda: project.run(until="index"))


def main(*sizes):
    endpoint = Endpoint()
    for shards in map(int, sizes or (500, 5000)):
        with scratch_project(endpoint.url) as project:
            teacher.install(project).set(quality={"documents": 500, "floor": 0}, select={"formats": ["jsonl"]})
            measure_run(project, endpoint, shards)


if __name__ == "__main__":
    main(*sys.argv[1:])
