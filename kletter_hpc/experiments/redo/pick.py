"""A redo's prepare stage, which collects the sources of the parent's documents that are to be redone."""

from itertools import repeat

from pydantic_core import from_json

from kletter_hpc.experiments.redo.folder import RedoFolder
from kletter_hpc.inputs.criteria import Criteria
from kletter_hpc.stages.prepare.prepare import part_writer
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.quality.stages import SCORE, read_scores
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.identity import recipe_namer
from kletter_hpc.stages.translate.records import Origin, Rejected, Translated
from kletter_hpc.stages.translate.stages import shard_stage
from kletter_hpc.store.attempts import Attempt


def pick(run: RedoFolder, attempt: Attempt) -> None:
    """Write the source rows of one of the parent's shards that are to be translated again."""
    shard = PREPARE.label(run, attempt.task).partition("-")[0]
    wanted = _wanted(run, shard)
    marks = [] if run.config.engine.model == run.parent.config.engine.model else ["two_models"]
    with part_writer(run, attempt, inputs=[]) as writer:
        for row in ShardReader(run.corpus, read_index(run.corpus).shards[shard]).in_order() if wanted else ():
            if (origin := Origin(row.file, row.row)) in wanted:
                if rejected := wanted[origin]:
                    row.detail = rejected.reason
                    row.kept = [(each.start, each.end, each.text, each.warnings + marks) for each in rejected.kept]
                writer.add(row)
            attempt.check_stop()


def _wanted(run: RedoFolder, shard: str) -> dict[Origin, Rejected | None]:
    """Return the rows to redo, each with its rejection, if any. Rows that have no readable prose are left out."""
    parent, below, redo = run.parent, run.settings.redo_below, run.config.redo
    assert redo
    manifest = shard_stage(parent).result(parent, shard)
    rejects = manifest.read_rejected(parent) if redo.rejected else ()
    wanted: dict[Origin, Rejected | None] = {record.origin: record for record in rejects if record.failed_span}
    if redo.picks_translations:
        scores = repeat(0.0) if below is None else read_scores(parent, SCORE.result(parent, shard))
        criteria, recipe_name = Criteria("redo", redo.where), recipe_namer(parent)
        for record, score in zip(manifest.read_translated(parent), scores, strict=below is not None):
            if (
                not record.passed_through
                and (below is None or score < below)
                and (not redo.recipes or recipe_name(record.recipe, record.model) in redo.recipes)
                and (not redo.warnings or not set(redo.warnings).isdisjoint(record.warnings))
                and (not redo.where or meets(criteria, run.corpus, record))
            ):
                wanted[record.origin] = None
    return wanted


def meets(criteria: Criteria, corpus: RunFolder, record: Translated) -> bool:
    """Return whether the row that a record came from meets the conditions."""
    criteria.enter(corpus.settings.input_root / record.origin.file)
    fields = {corpus.config.input.id_field: from_json(bytes(record.id))} | from_json(bytes(record.metadata))
    return criteria.matches(fields) is True
