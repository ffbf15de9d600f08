"""Measured: what each stage leaves on disk. The endpoint answers with human translations of real documents."""

from collections import Counter

from benchmarks.common import data, report, scratch_project
from tests.doubles import teacher
from tests.doubles.endpoint import Endpoint


def main():
    pairs = {row["en"].strip(): row["de"].strip() for row in data("parallel_docs") if len(row["en"]) < 6000}

    async def behaviour(call):
        return pairs.get(call.text)

    endpoint = Endpoint(behaviour)
    with scratch_project(endpoint.url) as project:
        project.set(select={}).write([{"text": text} for text in pairs])
        teacher.install(project).run(until="report")
        # By inode, since outputs are links to the files in work/.
        files = {path.stat().st_ino: path for path in sorted(project.out.rglob("*")) if path.is_file()}
        sizes = Counter()
        for path in files.values():
            if path.parent.parent.parent.parent == project.out / "work":
                sizes[f"{path.parents[2].name}: {path.name}"] += path.stat().st_size
    endpoint.stop()
    source = sum(len(text.encode()) for text in pairs)
    print(f"bytes on disk for each byte of source text, of {len(pairs)} documents")
    for name, size in sizes.items():
        report(name, f"{size / source:.3f}")


if __name__ == "__main__":
    main()
