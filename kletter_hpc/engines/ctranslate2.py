"""Sentence-level models (T5, Marian) through CTranslate2, batched across documents."""

import asyncio
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from kletter_hpc.common.parallel import cores
from kletter_hpc.config.engine import EngineConfig
from kletter_hpc.engines.base import EngineError, EngineSetup, Reply, Request
from kletter_hpc.engines.carry_over import Carrier
from kletter_hpc.engines.convert import converted
from kletter_hpc.text import protect, split
from kletter_hpc.text.chunks import pack
from kletter_hpc.text.split import Span
from kletter_hpc.text.tokens import SentencePiece, source_spm
from kletter_hpc.text.wrapping import unwrapped, wrapped_like

_END = "</s>"
_LONGEST_SENTENCE = 160
_BATCH_SENTENCES = 32
_ROUND_SENTENCES = 256
_LINE_MARK = re.compile(rf"(?:{split.LINE_MARK}\s*)*")
_CELL_MARK = re.compile(r"\|")


def _between_markup(text: str, line: Span) -> list[Span]:
    """Return the spans of a line between its code, URLs and Markdown, which these models cannot copy."""
    marks = [_LINE_MARK.match(text, *line), *protect.protected_parts(text, line)]
    if text[line[0]] == "|":
        marks += _CELL_MARK.finditer(text, *line)
    spans, position = [], line[0]
    for start, end in [*sorted(mark.span() for mark in marks if mark), (line[1], line[1])]:
        if start > position and (span := split.trim(text, position, start)):
            spans.append(span)
        position = max(position, end)
    return spans


class _Search(NamedTuple):
    temperature: float
    retry: bool


@dataclass
class _Job:
    sentences: list[list[str]]
    search: _Search
    results: asyncio.Future[list[list[str]]]


class CTranslate2Config(EngineConfig):
    extra = ("ctranslate2", "cpu")
    chats = False

    @property
    def gpus(self) -> int:
        return int(self.args.get("device") == "cuda")

    @property
    def output_args(self) -> dict[str, Any]:
        return {key: value for key, value in self.args.items() if key == "compute_type"}

    def check(self, setup: EngineSetup, thorough: bool) -> list[str]:
        if thorough:
            converted(setup.model)
        return []

    def start(self, setup: EngineSetup) -> CTranslate2Engine:
        return CTranslate2Engine(self, setup)


class CTranslate2Engine:
    def __init__(self, config: CTranslate2Config, setup: EngineSetup) -> None:
        import ctranslate2

        model = setup.model
        settings = json.loads((model.path / "config.json").read_bytes())
        if settings.get("model_type") not in ("t5", "marian"):
            raise EngineError(f"the ctranslate2 engine runs T5 and Marian models, and {model.name} is neither")
        self._source = SentencePiece(source_spm(model.path))
        target = model.path / "target.spm"
        self._target = SentencePiece(target) if target.exists() else self._source
        self._prefix = self._encode_prefix(config, setup, settings)
        self._carrier = Carrier(self._source.knows)
        self._sampling = setup.sampling
        # One batch per core scales better than several cores per batch.
        options = {
            "compute_type": "int8",
            "inter_threads": min(cores(), 16),
            "intra_threads": 1,
        }
        try:
            self._translator = ctranslate2.Translator(str(converted(model)), **options | config.args)
        except (TypeError, ValueError, RuntimeError) as error:
            raise EngineError(f"CTranslate2 did not start; check engine.args ({str(error)[:300]})") from None
        self._waiting: asyncio.Queue[_Job] = asyncio.Queue()
        self._batcher = asyncio.create_task(self._run_batches())

    def _encode_prefix(self, config: CTranslate2Config, setup: EngineSetup, settings: dict[str, Any]) -> list[str]:
        prefix = config.prefix
        if settings["model_type"] == "marian":
            return (prefix or "").split()  # A language tag is one token.
        if prefix is None:
            task = f"translation_{setup.source}_to_{setup.target}"
            tasks = settings.get("task_specific_params") or {}
            if task not in tasks:
                raise EngineError(f"{config.model} has no task '{task}'; set engine.prefix if it has one")
            prefix = tasks[task]["prefix"]
        return self._source.model.encode(prefix, out_type=str)

    async def generate(self, request: Request) -> Reply:
        text, flowing = request.text, unwrapped(request.text)
        spans, generated = self._sentences(flowing), list[list[str]]()

        async def translate(sentences: list[str]) -> list[str]:
            pieces = [[*self._prefix, *self._source.model.encode(each, out_type=str), _END] for each in sentences]
            job = _Job(pieces, _Search(request.temperature, request.retry), asyncio.get_running_loop().create_future())
            self._waiting.put_nowait(job)
            generated.extend(results := await job.results)
            return [self._target.model.decode_pieces([each for each in tokens if each != _END]) for tokens in results]

        sentences = await self._carrier.translate([flowing[start:end] for start, end in spans], translate)
        output, position = [], 0
        for (start, end), sentence in zip(spans, sentences, strict=True):
            output += [text[position:start], wrapped_like(text[start:end], sentence)]
            position = end
        finish = "stop" if all(tokens[-1:] == [_END] for tokens in generated) else "length"
        return Reply("".join(output) + text[position:], finish, sum(map(len, generated)))

    def _sentences(self, text: str) -> list[Span]:
        """Return the spans of the sentences that have words, to be translated one by one.

        These models drop everything after the first sentence, and invent a sentence for input without words.
        """
        spans: list[Span] = []
        for line in split.lines(text, (0, len(text))):
            for sentence in (each for part in _between_markup(text, line) for each in split.sentences(text, part)):
                spans += [chunk[:2] for chunk in pack(text, sentence, _LONGEST_SENTENCE, self._source)]
        return [(start, end) for start, end in spans if any(map(str.isalpha, text[start:end]))]

    async def _run_batches(self) -> None:
        while True:
            jobs = [await self._waiting.get()]
            while not self._waiting.empty() and sum(len(job.sentences) for job in jobs) < _ROUND_SENTENCES:
                jobs.append(self._waiting.get_nowait())
            for search in {job.search for job in jobs}:
                alike = [job for job in jobs if job.search == search]
                sentences = [sentence for job in alike for sentence in job.sentences]
                results = iter(await asyncio.to_thread(self._translate, sentences, *search))
                for job in alike:
                    job_results = [next(results) for _ in job.sentences]
                    if not job.results.cancelled():
                        job.results.set_result(job_results)

    def _translate(self, sentences: list[list[str]], temperature: float, retry: bool) -> list[list[str]]:
        order = sorted(range(len(sentences)), key=lambda i: -len(sentences[i]))
        pending = []
        for first in range(0, len(order), _BATCH_SENTENCES):
            batch = [sentences[i] for i in order[first : first + _BATCH_SENTENCES]]
            pending += self._translator.translate_batch(
                batch,
                asynchronous=True,
                beam_size=3 if retry else 1,  # Beam search fails less often, at half the speed.
                no_repeat_ngram_size=6 if retry and temperature else 0,
                max_decoding_length=min(2 * len(batch[0]) + 32, 500),
                disable_unk=True,
                return_end_token=True,
                sampling_topk=self._sampling.top_k if temperature else 1,
                sampling_topp=self._sampling.top_p if temperature else 1,
                repetition_penalty=self._sampling.repetition_penalty,
                sampling_temperature=temperature or 1,
            )
        results = {i: future.result().hypotheses[0] for i, future in zip(order, pending, strict=True)}
        return [results[i] for i in range(len(sentences))]

    def check_health(self) -> None:
        if self._batcher.done():
            raise EngineError(f"CTranslate2 failed: {self._batcher.exception()}")

    async def close(self) -> None:
        self._batcher.cancel()
