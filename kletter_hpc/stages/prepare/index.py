"""The index stage: group consecutive parts into shards that are even in tokens."""

from collections import Counter

from kletter_hpc.stages.prepare.chosen import read_draw
from kletter_hpc.stages.prepare.duplicates import TextSample
from kletter_hpc.stages.prepare.parts import PrepareManifest, Strata
from kletter_hpc.stages.prepare.records import Scan
from kletter_hpc.stages.prepare.shards import Index, Shard, shard_name
from kletter_hpc.stages.prepare.stages import INDEX, PREPARE, SCAN, prepare_tasks, scan_tasks
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit


def build_index(run: RunFolder, attempt: Attempt) -> None:
    """Commit the shards of one instalment. They are numbered from 0 here, and renumbered when indexes are joined."""
    key = INDEX.label(run, attempt.task)
    instalment = next(each for each in run.settings.instalments if each.key == key)
    tasks, strata, texts = list(prepare_tasks(run, instalment)), Strata(), TextSample()
    file_rows: dict[str, int] = {}
    # The manifests are read twice rather than held: a large corpus has millions of frames.
    for task in tasks:
        manifest = PrepareManifest.read(PREPARE.manifest_path(run, task))
        if not instalment.choice:
            file_rows |= {file.name: file.rows for file in manifest.inputs}
        texts.update(manifest.sampled_texts)
        for each in manifest.strata:
            strata.add(each.cluster, each.bucket, each.tokens, each.documents)
    for task in list(scan_tasks(run, instalment))[instalment.first_group :]:
        file_rows |= {file.name: file.rows for file in Scan.read(SCAN.manifest_path(run, task)).inputs}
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
                first_row = rows if part.first_row is None else part.first_row
                shards.append(Shard(first_row=first_row, rows=0, tokens=0, bad_rows={}, parts={}))
            shard = shards[-1]
            shard.parts[task] = (shard.parts.get(task, (number,))[0], number + 1)
            shard.rows += part.rows
            shard.tokens += part.tokens
            shard.bad_rows = dict(Counter(shard.bad_rows) + Counter(part.bad_rows))
            rows += part.rows
            remaining -= part.tokens
    index = Index(
        attempt=attempt.id,
        shards={shard_name(number): shard for number, shard in enumerate(shards)},
        file_rows=file_rows,
        strata=strata.table(),
        steps=read_draw(run, instalment).steps if instalment.choice else {},
        sampled_texts=texts.table(),
    )
    commit(attempt, index)
