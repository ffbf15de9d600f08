"""The translate stage: one task per shard, one engine per process."""

import asyncio
import gc
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from kletter_hpc.engines import check_engine, start_engine
from kletter_hpc.engines.base import Engine
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.run import Frozen
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.assemble import commit_shard
from kletter_hpc.stages.translate.ledger import Ledger
from kletter_hpc.stages.translate.loop import ShardLoop
from kletter_hpc.stages.translate.translator import Translator
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import Stage, Worker
from kletter_hpc.text.split import splitter
from kletter_hpc.text.tokens import load_counter

log = logging.getLogger(__name__)


@contextmanager
def translate_worker(run: RunFolder, start: Callable[[Frozen], Engine] = start_engine) -> Iterator[Worker]:
    """The engine starts when a shard first needs it, and serves the shards after that too."""
    index = read_index(run)
    assert index, "the index stage comes first"
    counter = load_counter(run.frozen.models["engine.tokenizer"].path)
    translator: Translator | None = None

    async def translate(attempt: Attempt, loop: ShardLoop) -> None:
        nonlocal translator
        if translator is None:
            log.info("starting the %s engine with %s", run.config.engine.kind, run.config.engine.model)
            translator = Translator(run.frozen, start(run.frozen), counter)
        attempt.beat.ready = time.time()
        await loop.run(translator)

    def do_shard(attempt: Attempt) -> None:
        identity.refuse_changes(run, run.frozen)
        attempt.beat.splitter = splitter()
        attempt.write_beat()
        shard = index.shards[attempt.task]
        reader = ShardReader(run, shard)
        with closing(Ledger(attempt, shard.rows)) as ledger:
            loop = ShardLoop(attempt, shard, reader.longest_first(), ledger, counter)
            if not loop.finished:
                runner.run(translate(attempt, loop))
            identity.fix(run)
            commit_shard(attempt, index, reader, ledger, counter)

    # The checks make thousands of tuples a chunk, and each collection walks all the requests in flight.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    with asyncio.Runner() as runner:
        try:
            yield do_shard
        finally:
            gc.set_threshold(*thresholds)
            if translator:
                runner.run(translator.engine.close())


def try_engine(frozen: Frozen) -> str:
    """Have the engine translate the probe, once."""
    engine_config = frozen.config.engine.model_copy(update={"retry_seconds": 0, "timeout": 60})
    frozen = frozen.model_copy(update={"config": frozen.config.model_copy(update={"engine": engine_config})})

    async def probe() -> None:
        engine = start_engine(frozen)
        try:
            await Translator(frozen, engine, load_counter(frozen.models["engine.tokenizer"].path)).probe.confirm()
        finally:
            await engine.close()

    asyncio.run(probe())
    return "it translates a test sentence"


def shard_names(run: RunFolder) -> list[str]:
    return list(index.shards) if (index := read_index(run)) else []


TRANSLATE = Stage(
    "translate",
    tasks=shard_names,
    worker=translate_worker,
    uses_gpus=True,
    keeps_outdated=True,
    check=lambda run, thorough: check_engine(run.frozen, thorough),
    starts_engine=True,
)
