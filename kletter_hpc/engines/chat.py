"""Turning messages into the token ids that the model was trained on, without letting text become control tokens."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError

from kletter_hpc.engines.base import RAW, EngineError, Message
from kletter_hpc.text.tokens import Tokenizer

_SLOT = "\ue000slot\ue000"


class ChatEncoder:
    """An encoder that renders the chat template once around empty slots, and puts the messages' text into them."""

    def __init__(
        self, tokenizer: Tokenizer, apply_chat_template: Callable[..., Any], start: Sequence[int] = ()
    ) -> None:
        self._start = start
        self._tokenizer, self._apply = tokenizer, apply_chat_template
        self._frames: dict[tuple[Message, ...], list[str]] = {}
        self._encode_wording = lru_cache(1024)(tokenizer.encode_template)

    def encode(self, messages: list[Message]) -> list[int]:
        if messages[0].role == RAW:
            return [*(self._start if messages[0].start_token else ()), *self._encode_pieces(messages[0].pieces)]
        slots = tuple(message._replace(content=_SLOT if message.content else "") for message in messages)
        if slots not in self._frames:
            self._frames[slots] = self._render(slots)
        first, *others = self._frames[slots]
        texts = (message.content for message in messages if message.content)
        return self._encode_pieces([first, *(piece for pair in zip(texts, others, strict=True) for piece in pair)])

    def _encode_pieces(self, pieces: Sequence[str]) -> list[int]:
        """Encode a prompt whose pieces are, in turn, wording that may hold control tokens and text that may not."""
        controls = self._tokenizer.control_ids.__contains__
        wanted = [id for piece in pieces[::2] for id in filter(controls, self._encode_wording(piece))]
        # A token may span two pieces, so only the whole gives the ids of the model's training.
        whole = self._tokenizer.encode_template("".join(pieces))
        if list(filter(controls, whole)) == wanted:
            return whole
        encoders = self._encode_wording, self._tokenizer.encode
        return [id for number, piece in enumerate(pieces) for id in encoders[number % 2](piece)]

    def _render(self, slots: tuple[Message, ...]) -> list[str]:
        """Return the text that the chat template puts before, between and after these messages."""
        roles = tuple(slot.role for slot in slots)
        is_prefilled = roles[-1] == "assistant"
        turns = [slot.as_json() for slot in slots[: -1 if is_prefilled else None]]
        try:
            rendered = self._apply(turns, tokenize=False, add_generation_prompt=True, enable_thinking=False)
        except (TemplateError, TypeError, ValueError) as error:
            raise EngineError(f"the model's chat template does not take the roles {roles}: {error}") from None
        ending = rendered.rpartition(_SLOT)[2]
        if ending.count("<think>") > ending.count("</think>"):
            raise EngineError("this model's chat template cannot switch thinking off; use an instruct model")
        pieces = (rendered + slots[-1].content if is_prefilled else rendered).split(_SLOT)
        if len(pieces) != sum(bool(slot.content) for slot in slots) + 1:
            raise EngineError(f"the model's chat template drops or repeats one of the roles {roles}")
        return pieces
