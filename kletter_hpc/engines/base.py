"""What an engine is."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config.translate import SamplingConfig


class EngineSetup(NamedTuple):
    """What an engine is told of a run, besides its own table."""

    model: Model
    """The weights or, for an engine that has none of its own, the tokenizer."""
    tokenizer: Path
    sampling: SamplingConfig
    source: str
    target: str
    """These two are language codes."""


class Message(NamedTuple):
    role: str
    content: str


@dataclass(slots=True)
class Request:
    text: str
    """What to translate. A chat engine finds it at the end of `messages`."""
    messages: list[Message]
    max_tokens: int
    temperature: float
    urgent: bool = False
    """Other work waits for it, so it goes to the head of the queue."""
    retry: bool = False
    is_looping: Callable[[str], bool] | None = None
    """Shown the end of the output as it grows. True ends the request with the reason `repetition`."""
    on_tokens: Callable[[int], None] | None = None
    """Told how many tokens there are so far, by an engine that knows before the end."""


class Reply(NamedTuple):
    text: str
    finish: str
    """Only `stop` means that the model ended the text itself."""
    tokens: int


class EngineError(KletterError):
    """The engine is broken. No document is to blame, and the task stops."""


class RequestError(Exception):
    """One request failed. Whether its text is to blame is for a probe to show."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused
        """The same request would fail again."""


class Engine(Protocol):
    async def generate(self, request: Request) -> Reply: ...

    def check_health(self) -> None:
        """Raise EngineError if the engine has died or stalled. Called several times a second."""

    async def close(self) -> None: ...
