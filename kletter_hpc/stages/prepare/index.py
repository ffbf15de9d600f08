"""The index stage: group consecutive parts into shards that are even in tokens."""

from collections import Counter

from kletter_hpc.stages.prepare.parts import PrepareManifest, Strata
from kletter_hpc.stages.prepare.shards import Index, Shard
from kletter_hpc.stages.prepare.stages import PREPARE
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit


def build_index(run: RunFolder, attempt: Attempt) -> None:
    tasks = list(run.settings.prepare_tasks)
    strata = Strata()
    file_rows: dict[str, int] = {}
    # The manifests are read twice rather than held: a large corpus has millions of frames.
    for task in tasks:
        manifest = PrepareManifest.read(PREPARE.manifest_path(run, task))
        file_rows |= {file.name: file.rows for file in manifest.inputs}
        for each in manifest.strata:
            strata.add(each.cluster, each.bucket, each.tokens, each.documents)
    remaining = sum(tokens for _, tokens in strata.counts.values())
    count = max(1, -(-remaining // run.config.translate.shard_tokens))
    shards: list[Shard] = []
    target, rows = 0.0, 0
    for task in tasks:
        attempt.check_stop()
        for number, part in enumerate(PrepareManifest.read(PREPARE.manifest_path(run, task)).parts):
            if not shards or (
                shards[-1].tokens and shards[-1].tokens + part.tokens / 2 > target and len(shards) < count
            ):
                # The target is recomputed for each shard, so that one huge document does not leave the next shard
                # short.
                target = remaining / (count - len(shards))
                shards.append(Shard(first_row=rows, rows=0, tokens=0, bad_rows={}, parts={}))
            shard = shards[-1]
            shard.parts[task] = (shard.parts.get(task, (number,))[0], number + 1)
            shard.rows += part.rows
            shard.tokens += part.tokens
            shard.bad_rows = dict(Counter(shard.bad_rows) + Counter(part.bad_rows))
            rows += part.rows
            remaining -= part.tokens
    named = {f"{number:06d}": shard for number, shard in enumerate(shards)}
    commit(attempt, Index(attempt=attempt.id, shards=named, file_rows=file_rows, strata=strata.table()))
