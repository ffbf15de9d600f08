"""A redo's prepare stage, which collects the sources of the parent's rejects and worst documents."""

from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.stages.prepare.prepare import part_writer
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.quality.stages import SCORE, read_scores
from kletter_hpc.stages.translate.records import Origin, Rejected
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt


def pick(run: RedoFolder, attempt: Attempt) -> None:
    """Write the source rows of one of the parent's shards that are to be translated again."""
    shard = PREPARE.label(run, attempt.task).partition("-")[0]
    wanted = _wanted(run, shard)
    marks = [] if run.config.engine.model == run.parent.config.engine.model else ["two_models"]
    with part_writer(run, attempt) as writer:
        for row in ShardReader(run.corpus, read_index(run.corpus).shards[shard]).in_order() if wanted else ():
            if (origin := Origin(row.file, row.row)) in wanted:
                if rejected := wanted[origin]:
                    row.detail = rejected.reason
                    row.kept = [(each.start, each.end, each.text, each.warnings + marks) for each in rejected.kept]
                if writer.add(row):
                    attempt.check_stop()


def _wanted(run: RedoFolder, shard: str) -> dict[Origin, Rejected | None]:
    """Return the rows to redo, each with its rejection, if any. Rows that have no readable prose are left out."""
    parent, below, redo = run.parent, run.settings.redo_below, run.config.redo
    assert redo
    manifest = shard_stage(parent).result(parent, shard)
    rejects = manifest.read_rejected(parent) if redo.rejected else ()
    wanted: dict[Origin, Rejected | None] = {record.origin: record for record in rejects if record.failed_span}
    if below is not None:
        scored = zip(manifest.read_translated(parent), read_scores(parent, SCORE.result(parent, shard)), strict=True)
        wanted |= {record.origin: None for record, score in scored if score < below and not record.passed_through}
    return wanted
