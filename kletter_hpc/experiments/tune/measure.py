"""Measuring one engine with the real translation loop. This is a process of its own, so that a crash ends nothing else.

Its arguments are a scratch run folder with the candidate's settings, the sample, the seconds at full load, how many
documents to finish, and the first GPU. It leaves its results in that folder, and exits when its stdin is closed.
"""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

from kletter_hpc.common.errors import Interrupted, KletterError, explain
from kletter_hpc.common.zstd import create_zstd
from kletter_hpc.engines import start_engine
from kletter_hpc.engines.base import EngineError
from kletter_hpc.experiments.tune.meter import Meter
from kletter_hpc.experiments.tune.records import LONGEST_JUDGED, Measurement, Translation, read_rows
from kletter_hpc.inputs.rows import Row
from kletter_hpc.stages.prepare.shards import Shard
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.assemble import joined, signals_of
from kletter_hpc.stages.translate.ledger import Ledger, rejecting
from kletter_hpc.stages.translate.loop import ShardLoop
from kletter_hpc.stages.translate.prompt import prompted_setup
from kletter_hpc.stages.translate.review import Witnesses
from kletter_hpc.stages.translate.translator import Translator
from kletter_hpc.store.attempts import Attempt, Place
from kletter_hpc.text.tokens import load_counter


async def measure(run: RunFolder, rows: list[Row], seconds: float, documents: int) -> None:
    """Measure the engine's rate for `seconds`, finish the documents to be judged, and write both to the folder."""
    counter = load_counter(run.settings.models["engine.tokenizer"].path)
    judged, base_tokens = list(islice((r for r in rows if r.tokens <= LONGEST_JUDGED), documents)), _tokens(rows)
    for row, tokens in zip(rows, counter.count_each([row.text for row in rows]), strict=True):
        row.tokens = tokens
    shard = Shard(first_row=0, rows=len(rows), tokens=run.config.translate.shard_tokens, bad_rows={}, parts={})

    witnesses = Witnesses()

    def sample(count: int) -> list[Row]:
        return rows[-count:]  # They are in random order already.

    async def translate(some: list[Row]) -> None:
        attempt = Attempt(run, "translate", "0", Place(), stop := threading.Event())
        timer = asyncio.get_running_loop().call_later(seconds, stop.set)
        with contextlib.suppress(Interrupted):
            await ShardLoop(run, attempt, shard, some, sample, ledger, counter).run(translator, witnesses)
        timer.cancel()

    began = time.monotonic()
    meter = Meter(start_engine(run.config.engine, prompted_setup(run.settings)), run.config.engine.slots)
    try:
        translator = Translator(run.settings, meter, counter)
        await translator.probe.confirm()
        startup = time.monotonic() - began
        (run.path / "ready").touch()
        attempt = Attempt(run, "translate", "0", Place(), threading.Event())
        with closing(Ledger(attempt, len(rows), run.config.checks.max_untranslated_share)) as ledger:
            await translate(rows)
            if not ledger.tokens:
                raise EngineError("it finished no chunk in time; raise tune.minutes")
            rate = meter.rate()
            per_token = rate.tokens_per_second / meter.finished_tokens
            useful_rate, source_rate = per_token * ledger.tokens, per_token * ledger.source_tokens
            # The unfinished documents to be judged go many times faster when they have the engine to themselves.
            await translate(judged)
            entries = [entry for row in rows if ledger.is_done(row.position) for entry in ledger.entries(row.position)]
            _write_translations(run.path / "translations.zst", ledger, judged)
    finally:
        await meter.close()
    measurement = Measurement(
        startup_seconds=startup,
        useful_rate=useful_rate,
        source_rate=source_rate * base_tokens / _tokens(rows),
        steady=rate.steady,
        chunks=len(entries),
        faults=Counter(fault for entry in entries for fault in entry.failures),
    )
    (run.path / "measurement.json").write_text(measurement.model_dump_json())


def _tokens(rows: Iterable[Row]) -> int:
    return sum(row.tokens for row in rows)


def _write_translations(path: Path, ledger: Ledger, rows: list[Row]) -> None:
    with create_zstd(path) as output:
        for row in (row for row in rows if ledger.is_done(row.position)):
            if (entries := ledger.entries(row.position))[0].end:  # A document without prose is left out.
                translation = Translation(
                    position=row.position,
                    text="" if rejecting(entries) else joined(row, entries)[0],
                    signals=[] if rejecting(entries) else signals_of(entries),
                    retried=any(entry.failures for entry in entries),
                )
                output.write(translation.model_dump_json().encode() + b"\n")


def main(folder: str, sample: str, seconds: str, documents: str, first_gpu: str) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR2, signal.SIGINT):
        signal.signal(number, lambda *_: None)  # The parent task decides when to stop.
    threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
    run = RunFolder(Path(folder))
    try:
        run.config.engine.isolate(int(first_gpu))
        asyncio.run(measure(run, list(read_rows(Path(sample))), float(seconds), int(documents)))
    except OSError as error:
        print(explain(error), file=sys.stderr)
        sys.exit(os.EX_IOERR)
    except KletterError as error:
        (run.path / "error").write_text(str(error), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
