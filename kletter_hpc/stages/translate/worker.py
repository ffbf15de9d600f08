"""Doing translate tasks: one task for each shard, and one engine for each process."""

import asyncio
import gc
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.engines import start_engine
from kletter_hpc.engines.base import Engine, EngineError
from kletter_hpc.stages.prepare.shards import ShardReader, read_index
from kletter_hpc.stages.run import RunFolder, RunSettings
from kletter_hpc.stages.translate import identity
from kletter_hpc.stages.translate.assemble import commit_shard
from kletter_hpc.stages.translate.engine import start_run_engine
from kletter_hpc.stages.translate.ledger import Ledger
from kletter_hpc.stages.translate.loop import ShardLoop
from kletter_hpc.stages.translate.prompt import prompted_setup
from kletter_hpc.stages.translate.restore import restore_shard
from kletter_hpc.stages.translate.review import Witnesses
from kletter_hpc.stages.translate.translator import Translator
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.stage import Worker
from kletter_hpc.text.split import splitter
from kletter_hpc.text.tokens import load_counter


@contextmanager
def translate_worker(
    run: RunFolder, start: Callable[[RunFolder, Attempt], Engine] = start_run_engine
) -> Iterator[Worker]:
    """Yield the worker. The engine starts when a shard first needs it, and serves the shards after that too."""
    counter, witnesses = load_counter(run.settings.models["engine.tokenizer"].path), Witnesses()
    translator: Translator | None = None

    async def translate(attempt: Attempt, loop: ShardLoop) -> None:
        nonlocal translator
        translator = translator or Translator(run.settings, start(run, attempt), counter)
        attempt.beat.ready = time.time()
        attempt.beat.place.gpus = attempt.beat.place.gpus or run.config.engine.gpus
        try:
            await loop.run(translator, witnesses)
        except EngineError:
            if not loop.finished:
                raise
            await translator.engine.close()  # It died on the last document, which is now rejected.
            translator = None

    def do_shard(attempt: Attempt) -> None:
        if fixed := identity.read(run):
            identity.refuse_other(fixed, run, run.settings)
        if restore_shard(run, attempt, run):
            return
        if attempt.restoring:
            raise PermanentError("the shard's translations have disappeared; run or submit again to translate it anew")
        attempt.beat.splitter = splitter()
        attempt.write_beat()
        shard = read_index(run).shards[attempt.task]
        reader = ShardReader(run, shard)
        recipes = [recipe.name for recipe in identity.recipes(run)]
        with closing(Ledger(attempt, shard.rows, run.config.checks.max_untranslated_share, recipes)) as ledger:
            loop = ShardLoop(run, attempt, shard, reader.longest_first(), reader.sample, ledger, counter)
            if not loop.finished:
                runner.run(translate(attempt, loop))
            commit_shard(run, attempt, reader, ledger)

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


def try_engine(settings: RunSettings) -> str:
    """Have the engine translate a test sentence, without waiting for one that is down."""
    engine_config = settings.config.engine.model_copy(update={"retry_seconds": 0, "timeout": 60})
    settings = settings.model_copy(update={"config": settings.config.model_copy(update={"engine": engine_config})})

    async def probe() -> None:
        engine = start_engine(engine_config, prompted_setup(settings))
        try:
            await Translator(settings, engine, load_counter(settings.models["engine.tokenizer"].path)).probe.confirm()
        finally:
            await engine.close()

    asyncio.run(probe())
    return "it translates a test sentence"
