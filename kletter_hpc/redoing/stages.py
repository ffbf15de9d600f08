"""The stages that a redo and its trial have of their own."""

from dataclasses import replace

from kletter_hpc.corpus.prepare import PREPARE
from kletter_hpc.redoing.cascade import cascade_task
from kletter_hpc.store.stage import Stage, lazy
from kletter_hpc.translate.stage import shard_names

PICK = replace(PREPARE, worker=lazy("redoing.pick:pick"))
MERGE = Stage("merge", lambda run: shard_names(run.corpus), lazy("redoing.merge:merge"), keeps_outdated=True)
CASCADE = Stage("cascade", lambda run: [cascade_task(run)], lazy("redoing.cascade:draw_curve"))
