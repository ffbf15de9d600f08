"""run.max_gpu_hours, against SLURM's own accounting."""

import asyncio
import json

import kletter_hpc
from tests.support import wait_until


def sacct_gpu_hours(cluster, project):
    tickets = [json.loads(path.read_text()) for path in project.out.glob("jobs/*.json")]
    jobs = ",".join(array["id"] for ticket in tickets for array in ticket["arrays"])
    rows = [
        line.split("|") for line in cluster.call("sacct", "-DXnP", "-j", jobs, "-o", "ElapsedRaw,AllocTRES").split()
    ]
    return sum(8 * int(seconds) for seconds, resources in rows if "gres/gpu=8" in resources) / 3600


def test_tasks_stop_at_the_limit_and_go_on_when_it_is_raised(cluster, project, endpoint):
    async def one_shard_is_quick(call):
        place = next((n for n, doc in enumerate(project.docs) if doc["text"] == call.text), None)
        while place is not None and not 30 <= place < 75 and not project.gate.is_set():
            await asyncio.sleep(0.05)

    limit = 0.1
    project.begin(endpoint, shards=5, max_parallel=2).set(
        run={"max_gpu_hours": limit}, translate={"shard_tokens": 2300}
    )
    endpoint.behaviour = one_shard_is_quick
    project.run(until="index")
    kletter_hpc.submit(project.config, until="translate")
    cluster.drain()
    status = project.status()
    assert 0.5 * limit < wait_until(lambda: sacct_gpu_hours(cluster, project)) <= 1.1 * limit
    assert not status.complete and "run.max_gpu_hours = 0.1 is used up" in status.problems[0].cause
    refused = project.cli("submit")
    assert refused.returncode and "With --shards" in refused.stderr and not cluster.jobs()
    assert project.run(shards=1, until="report").documents.committed == len(project.translated()) > 0

    project.gate.set()
    kletter_hpc.submit(project.set(run={"max_gpu_hours": 10}).config, until="translate")
    project.finishes(cluster)
