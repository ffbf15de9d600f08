"""The translate stage. A task translates one shard, and is named by its number alone, since its settings are fixed."""

from itertools import compress
from pathlib import Path
from typing import Any

from kletter_hpc.common.errors import KletterError
from kletter_hpc.engines import check_engine
from kletter_hpc.stages.prepare.shards import find_index, read_index
from kletter_hpc.stages.prepare.stages import INDEX, PREPARE
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.limits import too_many_rejects
from kletter_hpc.stages.translate.records import TRANSLATED, ShardManifest
from kletter_hpc.store import files
from kletter_hpc.store.stage import Needs, Stage, Task, imported


def shard_tasks(run: RunFolder) -> dict[str, Task] | None:
    index = find_index(run)
    return {name: Task(size=shard.tokens) for name, shard in index.shards.items()} if index else None


def published_shards(run: RunFolder) -> set[str]:
    return {name for name in files.names(run.path / "translated", ".jsonl.zst") if name.isdigit()}


def once_committed(task_folder: Path) -> list[Path]:
    """Return the folders of attempts that were once committed: they have their translations and no journal."""
    attempts = {task_folder / name: files.names(task_folder / name) for name in files.names(task_folder)}
    return [path for path, names in attempts.items() if TRANSLATED in names and "journal" not in names]


def reopened_shards(run: RunFolder, stage: str) -> set[str]:
    """Return the shards whose manifest waits while their side files are rebuilt."""
    return set(files.names(run.work(stage), ".reopened"))


def unlisted_shards(run: RunFolder) -> set[str]:
    """Return the shards that have translations under work/translate and no manifest."""
    names = set(files.names(folder := run.work("translate")))
    begun = [name for name in names if name.isdigit() and f"{name}.json" not in names]
    finished = files.in_threads(lambda name: once_committed(folder / name), begun)
    return reopened_shards(run, "translate").union(compress(begun, finished))


def missing_sources(run: RunFolder, shard: str) -> str | None:
    """Return why a shard's rows cannot be read. Rows that the runner is about to prepare again are no obstacle."""
    for task in index.shards[shard].parts if (index := find_index(run)) else ():
        try:
            PREPARE.result(run, task).file(run, "parts.zst")
        except KletterError:
            if run.manifest(PREPARE.name, task).exists() or PREPARE.obstacle(run, task):
                return "that takes its prepared rows, which cannot be rebuilt either"
    return None


def _expected_rows(run: RunFolder) -> dict[str, int]:
    """Return the number of records that the input's rows call for, if every shard of the corpus is finished."""
    index = read_index(run.corpus)
    return {"records": index.rows - sum(index.skipped.values())} if len(read_shards(run)) == len(index.shards) else {}


def _check_engine(run: RunFolder, thorough: bool) -> list[str]:
    from kletter_hpc.stages.translate.prompt import prompted_setup  # Only a check should pay for importing Jinja.

    return check_engine(run.config.engine, prompted_setup(run.settings), thorough)


TRANSLATE = Stage(
    "translate",
    imported("stages.translate.worker:translate_worker"),
    Needs(("translate",), gpus=True),
    ShardManifest,
    reads=(PREPARE, INDEX),
    settings=None,
    tasks=shard_tasks,
    check=_check_engine,
    problem=lambda run, finished: too_many_rejects(run, read_shards(run), finished),
    varies=True,
    keeps_outdated=True,
    publishes=lambda _run: ("translated/*.jsonl.zst", "rejected/*.jsonl.zst"),
    paid=(TRANSLATED,),
    restorable=lambda run: published_shards(run) | unlisted_shards(run),
    obstacle=missing_sources,
    prove=imported("stages.translate.restore:prove_rows"),
    expected=_expected_rows,
    useful_tokens=lambda manifest: manifest.tokens,
)


def shard_stage(run: RunFolder) -> Stage[ShardManifest]:
    """Return the stage that writes translated/ and rejected/."""
    return run.stand_ins.get(TRANSLATE.name, TRANSLATE)


def read_shards(run: RunFolder) -> dict[str, ShardManifest]:
    """Return the manifests of the finished shards."""
    return shard_stage(run).results(run)


def task_for_each_shard(run: RunFolder, *stages: Stage[Any]) -> dict[str, Task]:
    """Return a task for each finished shard, which reads that shard and its result in each of these stages."""
    return {shard: Task(reads={stage: [shard] for stage in (TRANSLATE, *stages)}) for shard in read_shards(run)}
