"""Simulated: how full the real task loop keeps an engine, on a heavy-tailed shard with a few very long documents."""

from benchmarks.common import heavy_tailed, report, scratch_project, translate_shard
from tests.doubles.batching import BatchingEngine, Layout
from tests.doubles.text import english

# At this speed the host has the load of two and a half nodes of eight GPUs.
SLOTS, SPEED = 360, 20
LAYOUT = Layout(SLOTS)


def fullness(docs, **translate):
    with scratch_project() as project:
        project.set(engine={"concurrency": SLOTS + SLOTS // 10}, translate=translate).write(docs)
        project.run(until="index")
        engine = translate_shard(project, lambda _: BatchingEngine(LAYOUT, SPEED))
        assert project.run().documents.translated == len(docs)
        lengths = [record["source_token_count"] for record in project.translated()]
    return engine.fullness, max(lengths) / (sum(lengths) / SLOTS)


def main():
    docs = heavy_tailed(5000)
    docs[1200], docs[4900] = {"text": english(50_000, 1)}, {"text": english(25_000, 2)}
    full, longest = fullness(docs)
    report("longest document, in shares of one slot", f"{longest:.1f}")
    report("share of a full engine's rate (simulated)", f"{full:.1%}", "95%", full >= 0.95)
    report("the share with strands = false (simulated)", f"{fullness(docs, strands=False)[0]:.1%}")


if __name__ == "__main__":
    main()
