"""Measured: status, usage and report on a run of 1,000 shards with four attempts each."""

import shutil

from benchmarks.common import measure, report, scratch_project
from tests.doubles.endpoint import Endpoint
from tests.doubles.text import english


def main():
    with scratch_project(Endpoint().url) as project:
        text = english(30)
        project.write([{"text": text, "cluster_id": i % 20} for i in range(4000)])
        tokens = project.run(until="index").tokens.source
        shards = project.set(translate={"shard_tokens": tokens // 1000}).run().stages["translate"]["done"]
        for beat in list(project.out.glob("attempts/translate/*.json")):
            for copy in range(3):
                shutil.copy(beat, beat.with_suffix(f".{copy}.json"))
        for command, limit in (("status", 2), ("usage", None), ("report", 60)):
            seconds = measure(project.command(command))[0]
            report(f"kletter {command}, {shards:,} shards, seconds", f"{seconds:.2f}", limit, limit and seconds < limit)


if __name__ == "__main__":
    main()
