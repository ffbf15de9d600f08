"""Any OpenAI-compatible endpoint. It is called through aiohttp, which takes a third of the openai client's CPU."""

import asyncio
import contextlib
import os
import random
import re
import resource
import time
from collections.abc import Sequence
from itertools import accumulate, count
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import orjson
from pydantic import model_validator

from kletter_hpc.config.engine import EngineConfig
from kletter_hpc.engines.base import RAW, EngineError, EngineSetup, Message, Reply, Request, RequestError
from kletter_hpc.text.tokens import load_tokenizer

_TRIES = 5
_REFUSED = (400, 403, 413, 422, 451)  # A filter or a firewall may refuse single documents.
_WATCH_EVERY = 400
_WATCH_LAST = 3000


class OpenAIConfig(EngineConfig):
    is_remote = True

    def start(self, setup: EngineSetup) -> OpenAIEngine:
        return OpenAIEngine(self, setup)

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        url = urlsplit(self.url or "")
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("kind 'openai' needs a url such as http://127.0.0.1:8000/v1")
        if "@" in url.netloc or url.query:
            raise ValueError(
                "url must hold no password or query, since it is stored in the run folder; "
                f"put the key in the variable {self.api_key_env}"
            )
        return self


class OpenAIEngine:
    def __init__(self, config: OpenAIConfig, setup: EngineSetup) -> None:
        self._config, folder = config, setup.tokenizer
        self._tokenizer = load_tokenizer(folder)
        self._controls = _ControlStrings(self._tokenizer.control_strings)
        self._key = os.environ.get(config.api_key_env, "").strip()
        self._streams, self._cap_field = True, "max_tokens"
        self._last_reply: float | None = None
        self._body = {"model": config.model} | setup.sampling.model_dump(exclude={"retry_temperature", "stop"})
        # top_k, repetition_penalty and chat_template_kwargs are extensions, which some endpoints refuse.
        if not self._body["top_k"]:
            del self._body["top_k"]
        if self._body["repetition_penalty"] == 1:
            del self._body["repetition_penalty"]
        self._chat_options = {"chat_template_kwargs": {"enable_thinking": False}} if _can_think(folder) else {}
        _allow_open_files(config.slots + 256)
        self._url = str(config.url).rstrip("/")
        self._session = aiohttp.ClientSession(
            # vLLM's server closes idle connections after 5 s.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            headers={"Content-Type": "application/json", "Authorization": f"Bearer {self._key or 'none'}"},
            timeout=aiohttp.ClientTimeout(sock_connect=20, sock_read=config.timeout),
            proxy=_proxy_for(self._url),
            read_bufsize=1 << 20,  # This limits the size of one event of a stream.
        )

    async def generate(self, request: Request) -> Reply:
        body = self._body | self._prompt_fields(request.messages)
        body |= {self._cap_field: request.max_tokens, "temperature": request.temperature}
        if request.stop:
            body["stop"] = request.stop
        # A stream costs CPU for every token, so only retries, which loop most, get one.
        if not (request.retry and request.is_looping and self._streams):
            return await self._post(body, request)
        try:
            return await self._post(body | {"stream": True}, request)
        except RequestError as error:
            if not error.refused:
                raise
        reply = await self._post(body, request)
        self._streams = False  # The same request passed without streaming, so the endpoint refuses streams.
        return reply

    def _prompt_fields(self, messages: list[Message]) -> dict[str, Any]:
        if messages[0].role == RAW:
            options = {} if messages[0].start_token else {"add_special_tokens": False}
            return {"prompt": self._controls.defuse_text_among(messages[0].pieces), **options}
        turns = [message._replace(content=self._controls.defuse(message.content)).as_json() for message in messages]
        fields = self._chat_options | {"messages": turns}
        if messages[-1].role == "assistant":
            return fields | {"continue_final_message": True, "add_generation_prompt": False}
        return fields

    async def _post(self, body: dict[str, Any], request: Request) -> Reply:
        content = orjson.dumps(body | self._config.args)
        started = time.monotonic()
        failures = 0
        for waits in count():
            retry_after = 0.0
            try:
                reply = await self._send(content, request)
                self._last_reply = time.monotonic()
                return reply
            except aiohttp.SocketTimeoutError:
                raise RequestError(self._describe("did not answer in time (engine.timeout)")) from None
            except aiohttp.ClientResponseError as error:
                status, retry_after = error.status, _retry_after(error)
                problem = self._describe(f"answered {status}: {error.message}")
                if (
                    status == 400
                    and "max_completion_tokens" in error.message
                    and "unsupported" in error.message.lower()
                    and "max_tokens" in body
                ):
                    self._cap_field = "max_completion_tokens"  # OpenAI's newer models refuse max_tokens.
                    return await self.generate(request)
                if status in _REFUSED:
                    raise RequestError(problem, refused=True) from None
                if status < 500 and status not in (408, 409, 429):
                    remedy = f"check engine.url, engine.model and the key in {self._config.api_key_env}"
                    raise EngineError(f"{problem}; {remedy}") from None
                if (
                    status == 429
                    and time.monotonic() - max(started, self._last_reply or 0) > self._config.retry_seconds
                ):
                    raise EngineError(f"{problem}; check the quota, or lower engine.concurrency") from None
                if status != 429:  # A busy endpoint says nothing about the document.
                    failures += 1
            except aiohttp.ClientError as error:
                problem = self._describe(f"cannot be reached ({error})")
                failures += 1
                if failures == _TRIES and self._last_reply is None:
                    raise EngineError(f"{problem}; check engine.url and that the server is up") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                problem = self._describe(f"sent no chat completion ({error!r})")
                failures += 1
            if failures == _TRIES:
                break
            await asyncio.sleep(max(retry_after, 0.25 * 2 ** min(waits, 5) * random.uniform(0.5, 1)))
        raise RequestError(problem)

    async def _send(self, content: bytes, request: Request) -> Reply:
        # A redirect would send documents to a host that the config does not name.
        url = f"{self._url}/completions" if request.messages[0].role == RAW else f"{self._url}/chat/completions"
        async with self._session.post(url, data=content, allow_redirects=False) as response:
            if response.status >= 300:
                reason = await response.text(errors="replace")
                raise aiohttp.ClientResponseError(
                    response.request_info, (), status=response.status, message=reason, headers=response.headers
                )
            if response.content_type == "text/event-stream":
                text, finish, usage = await _read_stream(response, request)
            else:
                completion = orjson.loads(await response.read())
                choice, usage = completion["choices"][0], completion.get("usage")
                message = {"content": choice["text"]} if request.messages[0].role == RAW else choice["message"]
                text, finish = message.get("content") or "", choice.get("finish_reason")
                if not text and (thought := message.get("reasoning") or message.get("reasoning_content")):
                    text = f"<think>{thought}"  # The tag lets the checks name the fault as leaked reasoning.
        tokens = (usage or {}).get("completion_tokens") or self._tokenizer.count(text)
        return Reply(self._controls.restore(text), str(finish), tokens)

    def _describe(self, what: str) -> str:
        if self._key:
            what = what.replace(self._key, "[key]")  # Some servers quote the key in their errors.
        return f"{self._config.url} {' '.join(what.split())[:300]}"

    def check_health(self) -> None:
        """Do nothing, because each request has its own time-out."""

    async def close(self) -> None:
        await self._session.close()


async def _read_stream(response: aiohttp.ClientResponse, request: Request) -> tuple[str, str, Any]:
    text, finish, usage, watched = "", None, None, 0
    async for line in response.content:
        if not line.startswith(b"data:") or line[5:].strip() == b"[DONE]":
            continue
        event = orjson.loads(line[5:])
        usage = event.get("usage") or usage
        for choice in event["choices"]:
            text += choice.get("delta", {}).get("content") or choice.get("text") or ""
            finish = choice.get("finish_reason") or finish
        if request.is_looping and not finish and len(text) - watched >= _WATCH_EVERY:
            watched = len(text)
            if request.is_looping(text[-_WATCH_LAST:]):
                return text, "repetition", None
    if finish is None:
        raise ValueError("the stream broke off")
    return text, finish, usage


class _ControlStrings:
    """An escaper of strings such as <|im_end|>, which a server would read as control tokens.

    An invisible word joiner after the first character keeps them plain text.
    """

    def __init__(self, strings: Sequence[str]) -> None:
        strings = sorted((s for s in strings if len(s) > 2 and s[0] in "<["), key=len, reverse=True)
        self._defused = {string: f"{string[0]}\u2060{string[1:]}" for string in strings}
        self._find = re.compile("|".join(map(re.escape, self._defused)) or "(?!)")
        self._find_defused = re.compile("|".join(map(re.escape, self._defused.values())) or "(?!)")

    def defuse(self, text: str) -> str:
        return self._find.sub(lambda match: self._defused[match[0]], text)

    def defuse_text_among(self, pieces: Sequence[str]) -> str:
        """Join a raw prompt's pieces. A control string stays one only if it lies wholly in the prompt's own wording."""
        borders = list(accumulate(map(len, pieces), initial=0))
        texts = [(start, end) for start, end in zip(borders[1::2], borders[2::2], strict=False) if start < end]

        def replace(match: re.Match[str]) -> str:
            is_text = any(start < match.end() and match.start() < end for start, end in texts)
            return self._defused[match[0]] if is_text else match[0]

        return self._find.sub(replace, "".join(pieces))

    def restore(self, text: str) -> str:
        return self._find_defused.sub(lambda match: match[0].replace("\u2060", ""), text)


def _can_think(tokenizer: Path) -> bool:
    templates = (tokenizer / name for name in ("chat_template.jinja", "tokenizer_config.json"))
    return any(b"enable_thinking" in file.read_bytes() for file in templates if file.exists())


def _retry_after(error: aiohttp.ClientResponseError) -> float:
    with contextlib.suppress(ValueError):
        return min(float(error.headers.get("Retry-After", 0) if error.headers else 0), 120)
    return 0


def _proxy_for(url: str) -> str | None:
    """Return the HTTP proxy for a URL. Login nodes often set http_proxy, which must not get local requests."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    is_local = host in ("localhost", "::1") or host.startswith("127.")
    return None if is_local or proxy_bypass(host) else getproxies().get(parts.scheme)


def _allow_open_files(needed: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise EngineError(f"engine.concurrency needs {needed} open files, but `ulimit -Hn` allows {hard}; lower it")
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
