"""Turning messages into token ids without letting their text become control tokens."""

from collections.abc import Callable
from typing import Any

from jinja2 import TemplateError

from kletter_hpc.engines.base import EngineError, Message
from kletter_hpc.text.tokens import Tokenizer

_SLOT = "\ue000slot\ue000"


class ChatEncoder:
    """Renders the chat template around empty slots, and splices plainly encoded text into them."""

    def __init__(self, tokenizer: Tokenizer, apply_chat_template: Callable[..., Any]) -> None:
        self._tokenizer, self._apply = tokenizer, apply_chat_template
        self._frames: dict[tuple[str, ...], list[list[int]]] = {}

    def encode(self, messages: list[Message]) -> list[int]:
        frame = self.frame(tuple(message.role for message in messages))
        ids = list(frame[0])
        for message, after in zip(messages, frame[1:], strict=True):
            ids += self._tokenizer.encode(message.content)
            ids += after
        return ids

    def frame(self, roles: tuple[str, ...]) -> list[list[int]]:
        """Return the token ids that the chat template puts before, between and after messages with these roles."""
        if roles not in self._frames:
            self._frames[roles] = [self._tokenizer.encode_template(piece) for piece in self._render(roles)]
        return self._frames[roles]

    def _render(self, roles: tuple[str, ...]) -> list[str]:
        slots = [{"role": role, "content": _SLOT} for role in roles]
        try:
            pieces = self._apply(slots, tokenize=False, add_generation_prompt=True, enable_thinking=False).split(_SLOT)
        except (TemplateError, ValueError) as error:
            raise EngineError(f"the model's chat template does not take the roles {roles}: {error}") from None
        if len(pieces) != len(roles) + 1:
            raise EngineError(f"the model's chat template drops or repeats one of the roles {roles}")
        if pieces[-1].count("<think>") > pieces[-1].count("</think>"):
            raise EngineError("this model's chat template cannot switch thinking off; use an instruct model")
        return pieces
