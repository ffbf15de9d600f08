"""Writing a shard's records with what later stages need of them, and committing it."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import orjson
from orjson import Fragment

from kletter_hpc.common.hashing import hash64
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Index, ShardManifest
from kletter_hpc.stages.quality.records import Sampled
from kletter_hpc.stages.translate import sample
from kletter_hpc.stages.translate.statistics import Statistics
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit, seal

_KINDS = ("translated", "rejected", "signals", "candidates")


class ShardWriter(ExitStack):
    def __init__(self, attempt: Attempt, index: Index) -> None:
        super().__init__()
        self.statistics = Statistics()
        self._attempt, self._models = attempt, Counter[str]()
        self._rates = sample.candidate_rates(index.strata, index.shards[attempt.task].rows)
        attempt.folder.mkdir(parents=True, exist_ok=True)
        self._paths = {kind: attempt.folder / f"{kind}.zst" for kind in _KINDS}
        self._files = {
            kind: self.enter_context(create_zstd(path, 1 if kind == "candidates" else 3))
            for kind, path in self._paths.items()
        }

    def add(self, row: Row, record: dict[str, Any], signals: list[int]) -> None:
        """Rows come in source order. Id, metadata and cluster are copied from the row, as the JSON that they are."""
        self.statistics.add(row, record)
        copied = {"id": Fragment(row.id), "metadata": Fragment(row.metadata), "cluster_id": Fragment(row.cluster)}
        self._write("rejected" if "reason" in record else "translated", record | copied)
        if "reason" in record:
            return
        self._models[record["model"]] += 1
        # What the later stages need of the source, so that they never read it.
        self._write("signals", [row.cluster, signals, hash64(row.text.strip())])
        draw, rate = sample.draw(row.file, row.row), self._rates[row.cluster, record["bucket"]]
        if draw < rate and not record["passed_through"]:
            own = {key: record[key] for key in ("bucket", "text", "chunks")} | record["origin"]
            candidate = Sampled(draw=draw, rate=rate, cluster=row.cluster, source=row.text, signals=signals, **own)
            self._files["candidates"].write(candidate.model_dump_json().encode() + b"\n")

    def commit(self, splitters: Iterable[str]) -> None:
        self.close()
        attempt, run, statistics = self._attempt, self._attempt.run, self.statistics
        counted = statistics.record()
        (attempt.folder / "statistics.json").write_bytes(counted.encode())
        counts = {"translated": self._models.total(), "rejected": len(counted.events["rejected"])}
        stored = [
            seal(
                run, self._paths[kind], f"{kind}/{attempt.task}.jsonl.zst" if attempt.stage == run.shard_stage else None
            )
            for kind, count in counts.items()
            if count
        ]
        stored += [seal(run, attempt.folder / name) for name in ("signals.zst", "candidates.zst", "statistics.json")]
        manifest = ShardManifest(
            attempt=attempt.id,
            files=stored,
            translated=counts["translated"],
            tokens=sum(each.tokens for each in counted.strata),
            wasted_tokens=statistics.wasted_tokens,
            rejected=statistics.totals("rejected"),
            retries=statistics.totals("retries"),
            warnings=statistics.totals("warnings"),
            models=self._models,
            splitters=sorted(set(splitters)),
        )
        commit(attempt, manifest)

    def _write(self, kind: str, record: object) -> None:
        self._files[kind].write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
