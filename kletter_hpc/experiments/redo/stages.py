"""The stages that a redo and its trial have of their own."""

from dataclasses import replace

from kletter_hpc.experiments.redo.cascade import cascade_task
from kletter_hpc.stages.prepare.prepare import PREPARE
from kletter_hpc.stages.translate.worker import shard_names
from kletter_hpc.store.stage import Stage, lazy

PICK = replace(PREPARE, worker=lazy("experiments.redo.pick:pick"))
MERGE = Stage("merge", lambda run: shard_names(run.corpus), lazy("experiments.redo.merge:merge"), keeps_outdated=True)
CASCADE = Stage("cascade", lambda run: [cascade_task(run)], lazy("experiments.redo.cascade:draw_curve"))
