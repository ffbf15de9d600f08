"""Simulated: a shard of the templates' size through the real task loop, on a cost model in virtual time.

0.5% of the requests loop, the job is preempted every four hours, and each start takes ten minutes. By default one GPU
gets an eighth of the shard and of the requests, which is the same work for each slot; with the argument 8, the two
templates themselves run on a whole node.
"""

import random
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from benchmarks.common import report, scratch_project, translate_shard
from kletter_hpc import load_config
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.engines.base import EngineError
from tests.doubles.batching import DP8_EP, SMALL_CACHE, TP8, VirtualEngine
from tests.doubles.text import english
from tests.support import jsonl

LOOPS, JOB_SECONDS, START_SECONDS, PAPER_RATE = 0.005, 4 * 3600, 600, 830
PAPER, B200 = (load_config(TEMPLATES / f"{name}.toml").translate.model_dump() for name in ("paper", "b200"))


def changed(*keys):
    return PAPER | {key: B200[key] for key in keys}


STEPS = {
    "the paper's settings, loops running to the cap": (PAPER, TP8, False),
    "paper.toml: loops are stopped early": (PAPER, TP8, True),
    "+ a tight cap": (changed("beta"), TP8, True),
    "+ short chunks": (changed("beta", "chunk_tokens", "context_tokens"), TP8, True),
    "+ strands and our prompt: the framework alone": (B200, TP8, True),
    "b200.toml: + DP8+EP": (B200, DP8_EP, True),
    "+ the candidate small-cache": (B200, SMALL_CACHE, True),
    "paper.toml with DP8+EP: the layout alone": (PAPER, DP8_EP, True),
}


def write_corpus(path, tokens):
    """Log-normal like the web, with one book or manual in a thousand, and ClimbMix's mean of about 645 tokens."""
    rng, lines = random.Random(0), [english(25, seed).replace("\n", " ") for seed in range(20_000)]
    with path.open("wb") as file:
        while tokens > 0:
            is_long = rng.random() < 0.001
            length = min(8000 * rng.paretovariate(1.3), 200_000) if is_long else rng.lognormvariate(5.92, 1.0)
            count = max(1, round(length / 29))
            file.write(jsonl([{"text": "\n".join(rng.choices(lines, k=count))}]))
            tokens -= 29 * count


async def in_this_thread(function, *arguments):
    return function(*arguments)


def simulate(gpus, step):
    """Useful tokens per allocated GPU-second, and hours."""
    translate, layout, stops_loops = step
    tokens, slots, engines = B200["shard_tokens"] * gpus // 8, layout.sequences * gpus, []

    def start(_):
        options = {"gpus": gpus, "loops": LOOPS, "stops_loops": stops_loops}
        engines.append(VirtualEngine(layout, JOB_SECONDS - START_SECONDS, **options))
        return engines[-1]

    with scratch_project() as project, patch("asyncio.to_thread", in_this_thread):
        settings = {key: value for key, value in translate.items() if value is not None} | {"shard_tokens": 2 * tokens}
        project.set(translate=settings, engine={"concurrency": slots + slots // 10})
        write_corpus(project.folder / "data" / "a.jsonl", tokens)
        project.run(until="index")
        while not project.status().documents.committed:
            with suppress(EngineError):
                translate_shard(project, start)
        assert project.status().documents.rejected < 10
    seconds = sum(START_SECONDS + engine.clock for engine in engines)
    return sum(engine.useful_tokens for engine in engines) / seconds / gpus, seconds / 3600


def main(gpus="1"):
    steps = {name: step for name, step in STEPS.items() if gpus == "1" or ".toml:" in name}
    with ProcessPoolExecutor(2) as pool:
        for name, (rate, hours) in zip(steps, pool.map(partial(simulate, int(gpus)), steps.values()), strict=True):
            goal = name.startswith("b200") and f"{2 * PAPER_RATE:,} (simulated)"
            report(name, f"{rate:,.0f} tokens/s/GPU, {hours:.1f} h", goal, rate >= 2 * PAPER_RATE)


if __name__ == "__main__":
    main(*sys.argv[1:])
