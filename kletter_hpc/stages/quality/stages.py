"""The stages proxy and score. What does their work is imported when a task needs it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kletter_hpc.common.hashing import hash64
from kletter_hpc.stages.quality.records import proxy_task, read_pilot, score_tasks
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit, seal
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, Worker, planned
from kletter_hpc.text.languages import language

log = logging.getLogger(__name__)


def _train_proxy(attempt: Attempt) -> None:
    from kletter_hpc.stages.quality.proxy import FILES, Extractor
    from kletter_hpc.stages.quality.train import Label, summary, train

    run, quality, translate = attempt.run, attempt.run.config.quality, attempt.run.config.translate
    assert quality
    planned({proxy_task(run): None}, attempt)
    labels = (
        Label(
            each.text,
            each.signals,
            each.score or 0,
            [hash64(each.source.strip())],
            1 / each.rate,
            {"cluster": each.cluster, "bucket": each.bucket},
        )
        for each in read_pilot(run)
    )
    source, target = (
        language(translate.source, translate.source_name),
        language(translate.target, translate.target_name),
    )
    extractor = Extractor(quality.features, source.code, target.code, run.frozen.models.get("checks.language_model"))
    log.info("%s", summary(train(labels, extractor, quality.model_name, attempt.folder, attempt.check_stop)))
    commit(
        attempt,
        Manifest(attempt=attempt.id, files=[seal(run, attempt.folder / name, f"proxy/{name}") for name in FILES]),
    )


@contextmanager
def _score_worker(run: RunFolder) -> Iterator[Worker]:
    from kletter_hpc.stages.quality.score import score_shard, scoring_pool

    with scoring_pool(run) as pool:
        yield lambda attempt: score_shard(attempt, pool)


PROXY = Stage("proxy", tasks=lambda run: [proxy_task(run)], worker=lambda _: nullcontext(_train_proxy), table="quality")
SCORE = Stage("score", tasks=lambda run: list(score_tasks(run).values()), worker=_score_worker, table="quality")
