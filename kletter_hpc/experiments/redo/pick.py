"""A redo's prepare stage: the sources of one shard's rejects and worst documents."""

from itertools import chain
from typing import Any

from pydantic_core import from_json

from kletter_hpc.stages.documents import output_lines, shard_scores
from kletter_hpc.stages.prepare.prepare import part_writer
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.quality.records import score_tasks
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import planned


def pick(attempt: Attempt) -> None:
    run, shard = attempt.run, attempt.task.partition("-")[0]
    planned(run.frozen.prepare_tasks, attempt)
    index, wanted = read_index(run.corpus), _origins(run, shard)
    assert index
    with part_writer(attempt) as writer:
        for row in chain.from_iterable(ShardReader(run.corpus, index.shards[shard]).in_order() if wanted else ()):
            if (row.file, row.row) in wanted:
                row.detail = wanted[row.file, row.row]
                if writer.add(row):
                    attempt.check_stop()


def _origins(run: RunFolder, shard: str) -> dict[tuple[str, int], str | None]:
    """Each with why it was rejected. Rows that could not be read, and those without prose, are left."""
    parent, below, redo = run.parent, run.frozen.redo_below, run.config.redo
    assert redo
    rejects = map(from_json, output_lines(parent, "rejected", shard) if redo.rejected else ())
    picked = {_origin(record): record["reason"] for record in rejects if record["failed_span"]}
    if below is not None:
        scores = shard_scores(parent, score_tasks(parent)[shard]) or []
        lines = zip(output_lines(parent, "translated", shard), scores, strict=True)
        poor = (from_json(line) for line, score in lines if score < below)
        picked |= {_origin(record): None for record in poor if not record["passed_through"]}
    return picked


def _origin(record: dict[str, Any]) -> tuple[str, int]:
    return record["origin"]["file"], record["origin"]["row"]
