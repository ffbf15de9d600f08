"""The prepare and index stages. Their labels are already fingerprints, so they also serve as task names."""

from kletter_hpc.stages.prepare.shards import index_path
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.commit import Manifest
from kletter_hpc.store.stage import Needs, Stage, Task, for_each_task


def _missing_input(run: RunFolder, task: str) -> str | None:
    if not index_path(run).exists():  # Without an index, nothing can go on without this task.
        return None
    paths = (run.settings.input_root / file.name for file in run.settings.prepare_tasks.get(task, ()))
    return next((f"its input {path} is gone too" for path in paths if not path.exists()), None)


PREPARE = Stage(
    "prepare",
    for_each_task("stages.prepare.prepare:prepare"),
    Needs(("prepare",)),
    Manifest,
    settings=None,
    tasks=lambda run: dict.fromkeys(run.settings.prepare_tasks, Task()),
    obstacle=_missing_input,
)
INDEX = Stage(
    "index",
    for_each_task("stages.prepare.index:build_index"),
    Needs(("index",)),
    Manifest,
    reads=(PREPARE,),
    settings=None,
    tasks=lambda run: {run.settings.corpus_key: Task()},
)
