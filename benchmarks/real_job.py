"""The main job on real input: 1,000 web pages through t5-small on the test cluster. It needs root.

One job is preempted, and work/ is purged once some shards are finished. The run must then end by itself, scored, split
and verified, without translating a finished shard again.
"""

import os
import random
import shutil
import tempfile
from pathlib import Path

import kletter_hpc
from benchmarks.common import data, report, scratch_project
from tests.cluster.harness import Cluster
from tests.support import wait_until

T5 = {"kind": "ctranslate2", "model": "google-t5/t5-small", "url": None, "tokenizer": None, "concurrency": 64}


def disturb(cluster, project):
    """Preempt a job and purge work/. Return the shards that were finished before the purge."""
    kletter_hpc.submit(project.config)
    wait_until(lambda: project.status().documents.translated, 1200, pause=3)
    cluster.preempt(next(iter(cluster.jobs("kletter-translate", "RUNNING").values())))
    wait_until(lambda: len(project.outputs("translated")) >= 3, 3600, pause=1)
    finished = project.outputs("translated")
    shutil.rmtree(project.out / "work", ignore_errors=True)
    return finished


def main():
    pages = [row for row in data("english_docs") if row["source"] in ("c4", "fineweb", "dclm", "dolma", "dpk_web")]
    with scratch_project() as project, tempfile.TemporaryDirectory() as scratch:
        project.set(engine=T5, translate={"shard_tokens": 120_000}, input={"cluster_field": "source"})
        project.set(quality={"teacher": "similarity", "documents": 400, "floor": 20}, select={})
        project.set(run={"max_reject_share": 0.2}).write(random.Random(0).sample(pages, 1000))
        assert not [finding for finding in kletter_hpc.doctor(project.config) if finding.level == "error"]
        project.set(slurm={"partition": "low", "gpus_per_node": 8, "translate": {"max_parallel": 1}})
        project.set(slurm={"pilot": {"gpus_per_node": 0}})  # The test cluster's GPUs are only counted.
        os.environ["HF_HUB_OFFLINE"] = "1"
        cluster = Cluster(Path(scratch) / "cluster")
        cluster.enter()
        try:
            finished = disturb(cluster, project)
            cluster.drain(7200)
            print(project.cli("status").stdout, project.cli("verify", "--slurm").stdout, sep="\n")
            status, usage = project.status(), kletter_hpc.usage(project.config)
        finally:
            cluster.script("stop")
        assert status.complete and project.verifies() and finished.items() <= project.outputs("translated").items()
        report("shards that were finished before the purge, and kept", len(finished))
        report("attempts", ", ".join(f"{totals.attempts} {name}" for name, totals in usage.by["outcome"].items()))
        for name in ("unfiltered", "better-half", "validation"):
            report(f"documents in the split {name}", len(project.split(name)))


if __name__ == "__main__":
    main()
