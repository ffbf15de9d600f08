"""Measured: what a run leaves on disk. The endpoint answers with human translations of real documents."""

from collections import Counter

from benchmarks.common import data, report, scratch_project
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint


def on_disk(endpoint, texts, shard_tokens):
    """Shards, files and folders, and the bytes of each stage's files. Outputs are only links to those."""
    with scratch_project(endpoint.url) as project:
        project.set(select={}, translate={"shard_tokens": shard_tokens}).write([{"text": text} for text in texts])
        teacher.install(project).run(until="report")
        sizes = Counter()
        for path in sorted(project.out.glob("work/*/*/*/*")):
            sizes[f"{path.parents[2].name}: {path.name}"] += path.stat().st_size
        return len(list(project.out.glob("work/translate/*.json"))), len(list(project.out.rglob("*"))), sizes


def main():
    pairs = {row["en"].strip(): row["de"].strip() for row in data("parallel_docs") if len(row["en"]) < 6000}
    endpoint = Endpoint(lambda call: pairs.get(call.text))
    (few, some, sizes), (many, more, _) = (on_disk(endpoint, pairs, tokens) for tokens in (10**6, 10**4))
    report("files and folders for each shard, without logs", f"{(more - some) / (many - few):.0f}")
    print(f"bytes for each byte of source text, of {len(pairs)} documents")
    for name, size in sizes.items():
        report(f"  {name}", f"{size / sum(len(text.encode()) for text in pairs):.3f}")


if __name__ == "__main__":
    main()
