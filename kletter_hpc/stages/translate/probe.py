"""Telling a bad document from a broken engine with a probe, which is a request to translate an easy sentence."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from kletter_hpc.checks import Verdict
from kletter_hpc.engines.base import EngineError, RequestError

UNIDENTIFIED = "unidentified"
"""The warning on a probe that has passed the checks, but that the identifier takes for another language."""


class Probe:
    """A sender of probes, which waits up to `patience` seconds for an engine that is down."""

    def __init__(
        self, translate: Callable[[str], Awaitable[Verdict]], sentences: Sequence[str], patience: float
    ) -> None:
        self._translate, self._sentences, self._patience = translate, sentences, patience
        self._turn = asyncio.Lock()
        self._passed = self._last_outage = float("-inf")
        self._failure: str | None = None

    async def confirm(self) -> None:
        """Wait until a probe that began after this call passes, or raise EngineError. Callers share probes."""
        asked = time.monotonic()
        async with self._turn:
            if self._passed < asked and not self._failure:
                began = time.monotonic()
                self._failure = await self._run()
                self._passed = began
            if self._failure:
                raise EngineError(self._failure)

    def outage_since(self, moment: float) -> bool:
        """Return whether a probe has found the engine down since this moment."""
        return self._last_outage >= moment

    async def _run(self) -> str | None:
        passes, wrong_languages, failures = 0, 0, []
        for sentence in self._sentences:
            if (verdict := await self.patiently(sentence)).faults:
                failures.append((sentence, verdict))
            passes += not verdict.faults and UNIDENTIFIED not in verdict.warnings
            # A short sentence may pass in any language, so one pass does not outweigh two in the wrong one.
            wrong_languages += "wrong_language" in verdict.faults
            if passes > wrong_languages:
                return None
        if passes >= wrong_languages and len(failures) < len(self._sentences):
            return None
        sentence, verdict = failures[0]
        return (
            f"the engine cannot translate a plain test sentence ({', '.join(verdict.faults)}), so no document is "
            f"to blame. For {sentence!r} it gave {verdict.text[:200]!r}. Check the model and the prompt, and run again"
        )

    async def patiently(self, sentence: str) -> Verdict:
        """Translate a sentence, and keep retrying for a while if the engine is down."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return await self._translate(sentence)
            except RequestError as error:
                self._last_outage = time.monotonic()
                if error.refused or time.monotonic() >= deadline:
                    self._failure = f"even a plain test sentence fails: {error}. Fix the engine, and run again"
                    raise EngineError(self._failure) from None
                await asyncio.sleep(min(1, self._patience))
