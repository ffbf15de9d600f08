"""Measured: how fast `kletter verify` reads a run, on real documents with their human translations."""

from benchmarks.ceiling import InstantEngine, pairs
from benchmarks.common import measure, report, scratch_project, translate_shard
from tests.doubles.text import Memory

CLIMBMIX_MB = 1.6e6


def main():
    documents, costs = pairs(20_000, "de"), []
    for count in (200, len(documents)):
        with scratch_project() as project:
            project.set(engine={"concurrency": 100}).write([{"text": source} for source, _ in documents[:count]])
            project.run(until="index")
            translate_shard(project, lambda _: InstantEngine(Memory(documents), 100))
            project.set(select={"tokens": 100_000}).run(until="select")
            costs.append(min(measure(project.command("verify"))[1] for _ in range(3)))
    rate = sum(len(source.encode()) for source, _ in documents[200:]) / 1e6 / (costs[1] - costs[0])
    report("verify, MB of source text per CPU-second, without start-up", f"{rate:.0f}")
    report("CPU-hours for ClimbMix (estimated from that)", f"{CLIMBMIX_MB / rate / 3600:.1f}")


if __name__ == "__main__":
    main()
