"""Dividing the input among prepare tasks, and noticing when it is not what it was or should be."""

from pathlib import Path

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hashing import fingerprint, sha256
from kletter_hpc.config import Config
from kletter_hpc.inputs.discover import InputFile
from kletter_hpc.stages.prepare.parts import PrepareManifest
from kletter_hpc.store.folder import RunFolder

_TASK_BYTES = 1 << 30
_TASK_FILES = 2000


def part_tokens(config: Config) -> int:
    """Small against a shard, so that shards come out even, and small in memory."""
    return max(1, min(config.translate.shard_tokens // 64, 1_000_000))


def plan_tasks(config: Config, inputs: list[InputFile], tokenizer: str) -> dict[str, list[InputFile]]:
    """A task is named by a fingerprint of all that decides its output, so changed work is a new task."""
    groups: list[list[InputFile]] = [[]]
    size = 0
    for file in inputs:
        if groups[-1] and (size + file.size > _TASK_BYTES or len(groups[-1]) == _TASK_FILES):
            groups.append([])
            size = 0
        groups[-1].append(file)
        size += file.size
    fields = config.input.model_dump(exclude={"paths", "detokenizer"})
    settings = (fields, tokenizer, config.translate.bucket_edges, part_tokens(config))
    return {fingerprint(settings, [(f.name, f.size) for f in group]): group for group in groups}


def refuse_changed_input(run: RunFolder, root: Path, inputs: list[InputFile]) -> None:
    """Until the index is made, files may be mended, added or dropped; after that the corpus is fixed."""
    now = {file.name: file for file in inputs}
    committed = run.committed("prepare")
    indexed = run.identity_path.exists() or run.frozen.index_task in run.committed("index")
    changes = []
    for task, planned in run.frozen.prepare_tasks.items():
        touched = set()
        for before in planned:
            file = now.pop(before.name, None)
            if file and file.size == before.size:
                if file.mtime_ns != before.mtime_ns and task in committed:
                    touched.add(file.name)
            elif indexed:
                changes.append(f"{before.name} {'has changed' if file else 'is gone'}")
        if touched:
            read = PrepareManifest.read(run.manifest("prepare", task)).inputs
            changes += [
                f"{f.name} has changed" for f in read if f.name in touched and sha256(root / f.name) != f.sha256
            ]
    changes += [f"{name} is new" for name in now if indexed]
    if changes:
        more = f" and {len(changes) - 5} more" * (len(changes) > 5)
        raise KletterError(
            f"the input is not what {run.path} was made from: {', '.join(changes[:5])}{more}. "
            "Restore it, or use a new folder."
        )
