"""The topics stage: the chat engine names each cluster from its best-scoring documents."""

import asyncio
import heapq
import logging
import time
from collections import defaultdict

import orjson

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.engines import start_engine
from kletter_hpc.engines.base import Engine, EngineError, Message, Request, RequestError
from kletter_hpc.stages.quality.records import BEST_PER_CLUSTER, proxy_task, score_tasks
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import Manifest, commit
from kletter_hpc.store.folder import RunFolder
from kletter_hpc.store.stage import planned
from kletter_hpc.text.tokens import Counter, load_counter

log = logging.getLogger(__name__)

_NAME_TOKENS = 40
_INSTRUCTION_TOKENS = 200


class Topics(Manifest):
    names: dict[str, str]
    """Model-labelled, by cluster."""


def topics_task(run: RunFolder) -> str:
    assert run.config.topics
    return fingerprint(proxy_task(run), run.config.topics.prompt_tokens)


def read_topics(run: RunFolder) -> dict[str, str]:
    path = run.manifest("topics", topics_task(run)) if run.config.topics else None
    return Topics.read(path).names if path and path.exists() else {}


def name_clusters(attempt: Attempt) -> None:
    run = attempt.run
    planned({topics_task(run): None}, attempt)
    best: dict[str, list[list[str]]] = defaultdict(list)
    for task in score_tasks(run).values():
        for cluster, own in orjson.loads(
            Manifest.read(run.manifest("score", task)).file(run, "best.json").read_bytes()
        ).items():
            best[cluster] = heapq.nlargest(BEST_PER_CLUSTER, best[cluster] + own)
    names = asyncio.run(_ask_all(attempt, {cluster: [text for _, text in own] for cluster, own in best.items()}))
    if unnamed := sorted(best.keys() - names.keys()):
        log.warning("the model gave no usable name for the clusters %s", ", ".join(unnamed[:20]))
    commit(attempt, Topics(attempt=attempt.id, names=names))


async def _ask_all(attempt: Attempt, clusters: dict[str, list[str]]) -> dict[str, str]:
    frozen, config = attempt.run.frozen, attempt.run.config
    assert config.topics
    length = config.engine.args.get("max_model_len")
    room = min(
        config.topics.prompt_tokens, length - _INSTRUCTION_TOKENS if isinstance(length, int) and length > 0 else 1 << 30
    )
    counter, engine = load_counter(frozen.models["engine.tokenizer"].path), start_engine(frozen)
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
            room = min(room, tokens) // 2  # an endpoint does not tell its length
            continue
        if reply.finish == "stop" and (name := reply.text.strip().partition("\n")[0].strip(" .*#\"'")):
            return name[:80]
    return None
