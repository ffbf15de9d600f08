"""A chat endpoint on loopback, whose faults a test chooses."""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass

from aiohttp import web

from tests.doubles.text import german


@dataclass
class Call:
    body: dict
    headers: dict
    streamed: int = 0

    @property
    def text(self):
        last = self.body.get("prompt") or self.body["messages"][-1]["content"]
        return last.partition("translation alone.\n\n")[2]

    @property
    def context(self):
        messages = self.body["messages"]
        return messages[0]["content"].partition("\n\n")[2] if len(messages) > 1 else ""

    @property
    def is_probe(self):
        return self.text.startswith(("The children walk", "The museum is", "We would like"))


class Endpoint:
    """`behaviour(call)` returns None for a right translation, a text, (text, finish), a status or a response."""

    def __init__(self, behaviour=None):
        self.behaviour = behaviour or (lambda call: None)
        self.calls = []
        self.in_flight = self.most_in_flight = 0
        self.port = 0
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        self.start()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def document_calls(self):
        return [call for call in self.calls if not call.is_probe]

    def start(self):
        asyncio.run_coroutine_threadsafe(self._start(), self.loop).result()

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self.loop).result()

    async def _start(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_post("/v1/chat/completions", self._complete)
        app.router.add_post("/v1/completions", self._complete)
        app.router.add_get("/v1/models", _models)
        self._runner = web.AppRunner(app, shutdown_timeout=0.05, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start()
        self.port = self._runner.addresses[0][1]

    async def _complete(self, request):
        call = Call(await request.json(), dict(request.headers))
        assert ("messages" in call.body) == ("/chat/" in request.path)
        self.calls.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            result = self.behaviour(call)
            result = await result if inspect.isawaitable(result) else result
        finally:
            self.in_flight -= 1
        if isinstance(result, int):
            return web.json_response({"error": {"message": "injected"}}, status=result)
        if isinstance(result, web.Response):
            return result
        text, finish = (
            result if isinstance(result, tuple) else (german(call.text) if result is None else result, "stop")
        )
        if call.body.get("stream"):
            return await _stream(request, call, text, finish)
        choice = {"index": 0, "finish_reason": finish}
        choice |= {"text": text} if "prompt" in call.body else {"message": {"role": "assistant", "content": text}}
        return web.json_response({"choices": [choice], "usage": {"completion_tokens": len(text or "") // 3}})


async def _models(request):
    return web.json_response({"data": []})


async def _stream(request, call, text, finish):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    text = text or ""
    for start in range(0, len(text) + 1, 200):
        choice = {"delta": {"content": text[start : start + 200]}, "finish_reason": None}
        if "prompt" in call.body:
            choice["text"] = choice.pop("delta")["content"]
        if start + 200 > len(text):
            choice["finish_reason"] = finish
        await response.write(f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\n\n".encode())
        call.streamed = start + 200
        await asyncio.sleep(0.001)
    await response.write(b"data: [DONE]\n\n")
    return response


def slow(seconds):
    async def behaviour(call):
        await asyncio.sleep(seconds)

    return behaviour
