"""Beside datatrove, on the same server, real documents and concurrency. Both run as processes, in this environment.

The engine's fullness is simulated; the rest is measured. Ours includes prepare, the checks and the commit.
"""

import asyncio
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import data, measure, report, scratch_project
from kletter_hpc import load_config
from kletter_hpc.common import hub
from kletter_hpc.engines import start_engine
from kletter_hpc.engines.base import Message, Request
from kletter_hpc.stages.resolve import resolve
from tests.doubles.batching import BatchingEngine, Layout
from tests.doubles.endpoint import Endpoint
from tests.support import SMOLLM, read_zst, wait_until

SLOTS, SPEED, KILLS = 128, 40, 5
TOOLS = ("kletter", "datatrove")


def command(tool, project):
    if tool == "kletter":
        return project.command("run", "--until", "translate")
    engine, tokenizer = project.settings["engine"], hub.resolve(SMOLLM, Path.cwd()).path / "tokenizer.json"
    arguments = project.folder, engine["url"], tokenizer, engine["concurrency"]
    return [sys.executable, "-m", "benchmarks.peer_job", *map(str, arguments)]


def compare(name, trial, docs, concurrency, forms):
    """`trial(tool, project, endpoint)` returns one figure for each of `forms`."""
    figures = []
    for tool in TOOLS:
        endpoint = Endpoint()
        with scratch_project(endpoint.url) as project:
            project.set(engine={"concurrency": concurrency}, run={"max_reject_share": 1}).write(docs)
            figures.append(trial(tool, project, endpoint))
            peers = [record for path in project.folder.glob("peer/*.zst") for record in read_zst(path)]
            assert len(peers if tool == "datatrove" else project.translated() + project.rejected()) == len(docs)
        endpoint.stop()
    for (label, form), ours, theirs in zip(forms.items(), *figures, strict=True):
        report(f"{name}: {label}", f"{ours:{form}} against {theirs:{form}} (x{ours / theirs:.2f})")


def serve(endpoint, start):
    """An engine behind the endpoint, started by the first document. Returns it, and its figures at each reply."""
    state = {}

    async def behaviour(call):
        if call.is_probe and "engine" not in state:
            return None
        if "engine" not in state:
            state.update(engine=start(), began=time.monotonic())
        messages = [Message(each["role"], each["content"]) for each in call.body["messages"]]
        reply = await state["engine"].generate(Request(call.text, messages, call.body["max_tokens"], 0))
        state.update(ended=time.monotonic(), fullness=getattr(state["engine"], "fullness", None))
        return reply.text, reply.finish

    endpoint.behaviour = behaviour
    return state


def on_the_cost_model(tool, project, endpoint):
    state = serve(endpoint, lambda: BatchingEngine(Layout(SLOTS), SPEED))
    measure(command(tool, project))
    asyncio.run_coroutine_threadsafe(state["engine"].close(), endpoint.loop).result()
    rows = len((project.folder / "data" / "a.jsonl").read_bytes().splitlines())
    return state["fullness"], rows / ((state["ended"] - state["began"]) * SPEED / 3600)


def on_a_real_model(tool, project, endpoint):
    with scratch_project() as own:
        engine = {"kind": "ctranslate2", "model": "google-t5/t5-small", "url": None, "tokenizer": None}
        own.set(engine=engine).write([{"text": "a"}])
        settings = resolve(load_config(own.config))
    state = serve(endpoint, lambda: start_engine(settings.config.engine, settings.engine_setup))
    measure(command(tool, project))
    asyncio.run_coroutine_threadsafe(state["engine"].close(), endpoint.loop).result()
    return state["ended"] - state["began"], len(endpoint.document_calls)


def under_kills(tool, project, endpoint):
    """Requests beyond those of an undisturbed run. They take 2 s on average, where a real one takes minutes."""
    measure(command(tool, project))
    needed, rng = len(endpoint.document_calls), random.Random(0)
    for folder in (project.out, *project.folder.glob("peer*")):
        shutil.rmtree(folder, ignore_errors=True)
    endpoint.behaviour = lambda call: asyncio.sleep(rng.uniform(0.5, 3.5))
    for _ in range(KILLS):
        enough = len(endpoint.calls) + 2 * SLOTS
        with subprocess.Popen(command(tool, project), stderr=subprocess.DEVNULL, process_group=0) as process:
            try:
                wait_until(lambda: len(endpoint.calls) >= enough)  # noqa: B023
                time.sleep(rng.random())
            finally:
                os.killpg(process.pid, signal.SIGKILL)  # with its helpers, as SLURM would
    measure(command(tool, project))
    return ((len(endpoint.document_calls) - 2 * needed) / KILLS,)


def at_once(tool, project, endpoint):
    _, cpu, peak = measure(command(tool, project))
    return len((project.folder / "data" / "a.jsonl").read_bytes().splitlines()) / cpu, peak


def main():
    rows = data("english_docs")
    everything = [{"id": row["id"], "text": row["text"]} for row in rows]
    web = [doc for doc, row in zip(everything, rows, strict=True) if row["source"] not in ("book", "d2l", "rustbook")]
    larger = [{"id": f"{copy}-{doc['id']}", "text": f"{copy}. {doc['text']}"} for copy in range(10) for doc in web]
    news = [{"id": row["id"], "text": row["en"]} for row in data("parallel_docs") if row["source"] == "ntrex"]
    simulated = {"fullness (simulated)": ".1%", "documents per GPU-hour (simulated)": ",.0f"}
    for documents in (everything, larger):
        random.Random(0).shuffle(documents)  # The data set ends with its books, which is datatrove's worst order.
    compare("all, with four books", on_the_cost_model, everything, SLOTS * 11 // 10, simulated)
    compare("web pages x10", on_the_cost_model, larger, SLOTS * 11 // 10, simulated)
    compare("web pages", under_kills, web, SLOTS, {"requests redone per kill": ".0f"})
    compare("web pages x10", at_once, larger, 500, {"documents per CPU-second": ".0f", "peak MB": ".0f"})
    compare("t5-small on news", on_a_real_model, news, 64, {"seconds of the engine": ".1f", "requests": "d"})


if __name__ == "__main__":
    main()
