"""The interface of an engine, which is the backend that generates translations, with its requests and errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.hub import Model
from kletter_hpc.config.translate import SamplingConfig


class EngineSetup(NamedTuple):
    """The facts about a run that an engine needs besides the [engine] table."""

    model: Model
    """The weights or, for an engine that has none of its own, the tokenizer."""
    tokenizer: Path
    sampling: SamplingConfig
    source: str
    """The code of the source language."""
    target: str
    """The code of the target language."""
    example: Sequence[Message] = ()
    """The messages of a typical request, so that a chat template that does not take them fails early."""


RAW = "raw prompt"
"""The role of a request's only message if it is sent without a chat template."""


class Message(NamedTuple):
    role: str
    content: str
    fields: tuple[tuple[str, str], ...] | None = None
    """The further keys of structured content, which is sent as a list of one item with the content as its `text`."""
    pieces: tuple[str, ...] = ()
    """A raw prompt's content, cut into its own wording and text from a document, in turn."""
    start_token: bool = True
    """Whether a raw prompt begins with the token that its tokenizer puts before any text, if it has one."""

    def as_json(self) -> dict[str, object]:
        """Return the message as chat templates and endpoints take it."""
        content = self.content if self.fields is None else [dict(self.fields, text=self.content)]
        return {"role": self.role, "content": content}


@dataclass(slots=True)
class Request:
    text: str
    """The text to translate. A chat engine finds it in `messages`."""
    messages: list[Message]
    max_tokens: int
    temperature: float
    urgent: bool = False
    """Whether other work waits for this request, in which case it goes to the head of the queue."""
    retry: bool = False
    is_looping: Callable[[str], bool] | None = None
    """A function that is given the end of the growing output. True ends the request with the reason `repetition`."""
    on_tokens: Callable[[int], None] | None = None
    """A function that is given the number of tokens so far, if the engine knows it before the end."""
    stop: Sequence[str] = ()
    """The strings at which the reply ends. They are not part of it."""


class Reply(NamedTuple):
    text: str
    finish: str
    """The reason why generation ended. Only `stop` means that the model ended the text itself."""
    tokens: int


class EngineError(KletterError):
    """The engine is broken. No document is to blame, and the task stops."""


class RequestError(Exception):
    """One request failed. A test sentence then shows whether its text or the engine is to blame."""

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused
        """Whether the request was refused, so that sending it again would fail too."""


class Engine(Protocol):
    async def generate(self, request: Request) -> Reply: ...

    def check_health(self) -> None:
        """Raise EngineError if the engine has died or stalled. This is called several times a second."""

    async def close(self) -> None: ...
