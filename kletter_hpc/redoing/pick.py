"""A redo's prepare stage: the sources of one shard's rejects and worst documents."""

from itertools import chain

from pydantic_core import from_json

from kletter_hpc.corpus.prepare import part_writer
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.documents import output_lines, shard_scores
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.scores import score_tasks
from kletter_hpc.store.shards import ShardReader, read_index
from kletter_hpc.store.stage import planned


def pick(attempt: Attempt) -> None:
    run, shard = attempt.run, attempt.task.partition("-")[0]
    planned(run.frozen.prepare_tasks, attempt)
    index, wanted = read_index(run.corpus), _origins(run, shard)
    assert index
    with part_writer(attempt) as writer:
        for row in chain.from_iterable(ShardReader(run.corpus, index.shards[shard]).in_order() if wanted else ()):
            if (row.file, row.row) in wanted and writer.add(row):
                attempt.check_stop()


def _origins(run: RunFolder, shard: str) -> set[tuple[str, int]]:
    """Rows that could not be read, and documents without prose, would come out the same."""
    parent, below, redo = run.parent, run.frozen.redo_below, run.config.redo
    assert redo
    rejects = map(from_json, output_lines(parent, "rejected", shard) if redo.rejected else ())
    origins = [record["origin"] for record in rejects if record["failed_span"]]
    if below is not None:
        scores = shard_scores(parent, score_tasks(parent)[shard]) or []
        lines = zip(output_lines(parent, "translated", shard), scores, strict=True)
        poor = (from_json(line) for line, score in lines if score < below)
        origins += [record["origin"] for record in poor if not record["passed_through"]]
    return {(origin["file"], origin["row"]) for origin in origins}
