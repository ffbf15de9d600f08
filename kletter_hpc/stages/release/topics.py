"""The topics stage: the chat engine names each cluster from its best-scoring documents."""

import asyncio
import heapq
import logging
import time
from collections import defaultdict

import orjson

from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.engines.base import Engine, EngineError, Message, Request, RequestError
from kletter_hpc.stages.quality.records import BEST_PER_CLUSTER
from kletter_hpc.stages.quality.stages import SCORE
from kletter_hpc.stages.release.records import Topics
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.stages.translate.engine import start_run_engine
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit
from kletter_hpc.text.tokens import Counter, load_counter

log = logging.getLogger(__name__)

_NAME_TOKENS = 40
_INSTRUCTION_TOKENS = 200


def name_clusters(run: RunFolder, attempt: Attempt) -> None:
    best: dict[str, list[list[str]]] = defaultdict(list)
    for manifest in SCORE.all_results(run).values():
        for cluster, shard_best in orjson.loads(manifest.file(run, "best.json").read_bytes()).items():
            best[cluster] = heapq.nlargest(BEST_PER_CLUSTER, best[cluster] + shard_best)
    excerpts = {cluster: [text for _, text in scored] for cluster, scored in best.items()}
    names = asyncio.run(_ask_all(run, attempt, excerpts))
    if unnamed := sorted(best.keys() - names.keys()):
        log.warning("the model gave no usable name for the clusters %s", ", ".join(unnamed[:20]))
    commit(attempt, Topics(attempt=attempt.id, names=names))


async def _ask_all(run: RunFolder, attempt: Attempt, clusters: dict[str, list[str]]) -> dict[str, str]:
    settings, config = run.settings, run.config
    assert config.topics
    length = config.engine.args.get("max_model_len")
    room = min(
        config.topics.prompt_tokens, length - _INSTRUCTION_TOKENS if isinstance(length, int) and length > 0 else 1 << 30
    )
    counter, engine = load_counter(settings.models["engine.tokenizer"].path), start_run_engine(run, attempt)
    attempt.beat.ready, slots = time.time(), asyncio.Semaphore(config.engine.slots)

    async def ask(texts: list[str]) -> str | None:
        async with slots:
            return await _ask(engine, counter, texts, room)

    asking = asyncio.gather(*map(ask, clusters.values()))
    try:
        while not (await asyncio.wait([asking], timeout=0.25))[0]:
            attempt.check_stop()
            engine.check_health()
        return {cluster: name for cluster, name in zip(clusters, asking.result(), strict=True) if name}
    finally:
        asking.cancel()
        await engine.close()


async def _ask(engine: Engine, counter: Counter, texts: list[str], room: int) -> str | None:
    instruction = (TEMPLATES / "report" / "topic.txt").read_text("utf-8")
    for temperature in (0, 0.7, 0.7, 0.7):
        size = max(map(len, texts))
        while (
            tokens := counter.count(excerpts := "\n".join(f"- {' '.join(text[:size].split())}" for text in texts))
        ) > room and size > 1:
            size = max(1, min(size - 1, size * room // tokens))
        try:
            reply = await engine.generate(
                Request(excerpts, [Message("user", instruction + excerpts)], _NAME_TOKENS, temperature)
            )
        except RequestError as error:
            if not error.refused:
                raise EngineError(str(error)) from None
            room = min(room, tokens) // 2  # An endpoint does not report its context length, so try half as much.
            continue
        if reply.finish == "stop" and (name := reply.text.strip().partition("\n")[0].strip(" .*#\"'")):
            return name[:80]
    return None
