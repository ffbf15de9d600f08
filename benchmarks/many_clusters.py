"""Measured: the plan, the report and the card of a million documents in 100,000 clusters, as domain names would make.

The documents are numbers, which need no engine.
"""

from benchmarks.common import measure, report, scratch_project
from tests.doubles.endpoint import Endpoint

DOCUMENTS, CLUSTERS = 1_000_000, 100_000


def main():
    with scratch_project(Endpoint().url) as project:
        project.set(translate={"shard_tokens": 2_000_000}, engine={"concurrency": 256})
        project.set(select={"formats": ["jsonl"], "splits": {"all": {}, "half": {"tokens": 2_500_000}}})
        project.write([{"text": str(i), "cluster_id": f"site{i % CLUSTERS}.org"} for i in range(DOCUMENTS)])
        project.run(until="tally")
        seconds, _, peak = measure(project.command("run", "--until", "plan"))
        report(f"peak memory of plan, which takes {seconds:.0f} s", f"{peak:.0f} MB", "500 MB", peak < 500)
        project.run(until=None)
        for name in ("report/index.html", "report/figures.json", "splits/README.md"):
            report(name, f"{(project.out / name).stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main()
