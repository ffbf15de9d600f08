"""A chat model as the teacher. It rates each window from 0 to 100, and its score is that rating over 100."""

import asyncio
import hashlib
import logging
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config.translate import SamplingConfig
from kletter_hpc.engines import check_engine, start_engine
from kletter_hpc.engines.base import Engine, EngineError, EngineSetup, Message, Request, RequestError
from kletter_hpc.teachers.base import Pairs, Score, TeacherSetup
from kletter_hpc.teachers.windows import Window, WindowCutter, combine
from kletter_hpc.text.languages import length_ratio
from kletter_hpc.text.tokens import load_counter

log = logging.getLogger(__name__)

SCORE_NAME = "judge's"
CAVEAT = "The scores are model-labelled: a chat model rated the translations from 0 to 100, shown here as 0 to 1."
LICENCE = None

_WINDOW_TOKENS, _PROMPT_TOKENS, _REPLY_TOKENS = 2000, 400, 200
_TEMPERATURES = (0, 0.7, 0.7)
_FEW_DOCUMENTS = 20
_HEALTH_SECONDS = 0.25
_NUMBER = r"(\d{1,3}(?:[.,]\d\d?)?)(?: ?(?:%|/ ?100|out of 100))?"
_LABEL = r"\b(?:rating|score|rate (?:it|this|th(?:e|is) translation))(?: is| of| as| at)?[ :=]+"
# A number within a sentence may be quoted from the document, or be on another scale.
_RATING = re.compile(
    rf"(?:^|{_LABEL})(?>{_NUMBER})\.?$|^{_LABEL}(?>{_NUMBER})[.,](?: |$)", re.IGNORECASE | re.MULTILINE
)


def parse_rating(reply: str) -> float | None:
    """Return the rating in a reply, or None unless it clearly gives exactly one from 0 to 100."""
    plain = re.sub(r"[*_`\"{}\[\]]|^[ \t#]+|[ \t\r]+$", "", reply.rpartition("</think>")[2], flags=re.MULTILINE)
    ratings = {float((last or first).replace(",", ".")) for last, first in _RATING.findall(plain.strip())}
    rating = ratings.pop() if len(ratings) == 1 else None
    # A number such as 0.85 is on some other scale.
    return rating if rating is not None and (rating == 0 or 1 <= rating <= 100) else None


def _engine_setup(setup: TeacherSetup) -> EngineSetup:
    return EngineSetup(setup.model, setup.encoder.path, SamplingConfig(), setup.source.code, setup.target.code)


def check(setup: TeacherSetup, thorough: bool) -> list[str]:
    assert setup.config.engine
    try:
        return check_engine(setup.config.engine, _engine_setup(setup), thorough)
    except EngineError as error:
        raise KletterError(
            f"the judge cannot run: {error}. On SLURM, slurm.pilot.python names its interpreter"
        ) from None


class Judge:
    """A chat engine that rates translations."""

    def __init__(self, setup: TeacherSetup) -> None:
        assert setup.config.engine
        self._setup, self._config, self.gpus = setup, setup.config.engine, setup.config.engine.gpus
        length = self._config.context_length(_engine_setup(setup))
        room = max(min(_WINDOW_TOKENS, length - _PROMPT_TOKENS - _REPLY_TOKENS), 50) if length else _WINDOW_TOKENS
        ratio = length_ratio(setup.source, setup.target)
        self._cutter = WindowCutter(load_counter(setup.encoder.path), lambda a, b: a + b <= room, ratio)
        self._instruction, _, self._question = (TEMPLATES / "judge.txt").read_text("utf-8").partition("\n---\n")
        self._slots, self._rated, self._unrated, self._last_unusable = asyncio.Semaphore(self._config.slots), 0, 0, ""
        self._runner = asyncio.Runner()
        self._pending: deque[asyncio.Task[Score | None]] = deque()
        log.info("starting %s as the judge", self._config.model)
        self._engine = self._runner.run(self._start())

    async def _start(self) -> Engine:
        return start_engine(self._config, _engine_setup(self._setup))

    def score(self, documents: Iterable[Pairs]) -> Iterator[Score | None]:
        pending = self._pending
        for pairs in documents:
            pending.append(self._runner.get_loop().create_task(self._score(pairs)))
            if len(pending) > 4 * self._config.slots:
                yield self._wait_for(pending.popleft())
        while pending:
            yield self._wait_for(pending.popleft())

    def _wait_for(self, task: asyncio.Task[Score | None]) -> Score | None:
        while not task.done():
            self._runner.run(asyncio.wait([task], timeout=_HEALTH_SECONDS))
            self._engine.check_health()
        score = task.result()
        self._rated, self._unrated = self._rated + (score is not None), self._unrated + (score is None)
        if self._unrated > max(_FEW_DOCUMENTS, 3 * self._rated):
            raise EngineError(
                f"the judge gave no usable rating for {self._unrated:,} of {self._rated + self._unrated:,} documents "
                f"({self._last_unusable}). Check quality.engine, or take a stronger model"
            )
        return score

    async def _score(self, pairs: Pairs) -> Score | None:
        windows = [window for pair in pairs for window in self._cutter.windows(*pair)]
        ratings = await asyncio.gather(*(self._rate(window) for window in windows if window.shape.has_both_sides))
        scores = [rating / 100 for rating in ratings if rating is not None]
        return combine([window.shape for window in windows], iter(scores)) if len(scores) == len(ratings) else None

    async def _rate(self, window: Window) -> float | None:
        # No text can hold the mark that closes it, since the mark is a hash of the text.
        mark = hashlib.sha256((window.source + window.target).encode()).hexdigest()[:8]
        values = {"source_language": self._setup.source.name, "target_language": self._setup.target.name, "mark": mark}
        messages = [
            Message("system", self._instruction.format(**values)),
            Message("user", self._question.format(**values, source=window.source, translation=window.target).strip()),
        ]
        async with self._slots:
            for number, temperature in enumerate(_TEMPERATURES):
                request = Request(window.target, messages, _REPLY_TOKENS, temperature, retry=number > 0)
                if (rating := await self._ask(request)) is not None:
                    return rating
        return None

    async def _ask(self, request: Request) -> float | None:
        """Return the rating that one request gets, if any."""
        try:
            reply = await self._engine.generate(request)
        except RequestError as error:
            if not error.refused:
                await self._wait_until_it_answers()
            self._last_unusable = f"one request failed: {error}"
            return None
        if (rating := parse_rating(reply.text) if reply.finish == "stop" else None) is None:
            self._last_unusable = f"one reply was {reply.text[:100]!r}"
        return rating

    async def _wait_until_it_answers(self) -> None:
        """Raise an error if the engine stays down, since no document is to blame then."""
        deadline = time.monotonic() + self._config.retry_seconds
        while True:
            try:
                await self._engine.generate(Request("", [Message("user", "Answer with the number 1.")], 8, 0))
            except RequestError as error:
                if time.monotonic() >= deadline:
                    raise EngineError(f"the judge does not answer: {error}") from None
                await asyncio.sleep(min(1, self._config.retry_seconds))
            else:
                return

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._stop())

    async def _stop(self) -> None:
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)
        await self._engine.close()


start = Judge
