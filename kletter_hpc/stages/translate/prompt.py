"""Filling in a prompt file's templates for one chunk."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import orjson
from jinja2 import ChainableUndefined, StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config import Config
from kletter_hpc.config.presets import presets
from kletter_hpc.engines.base import RAW, EngineSetup, Message
from kletter_hpc.stages.run import RunSettings
from kletter_hpc.stages.translate.prompt_file import LANGUAGE_VARIABLES, MessageTemplate, read_templates
from kletter_hpc.text.glossary import Term
from kletter_hpc.text.languages import Language

_BORDER = "\ud800"
"""The mark around a raw prompt's values from a document. It is half a surrogate pair, so no valid text has it."""


class Context(NamedTuple):
    """The end of the text before a chunk. At the start of a strand, only its source is known."""

    translation: str = ""
    source: str = ""


_CONTEXTS = (Context(), Context("-"), Context("", "-"))


class _Wording(str):
    """A value that comes from the config, and so counts as the prompt's own wording."""


class _Metadata:
    """A row's metadata for a template. A field that the row lacks is empty, since rows differ."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self._fields = fields

    def __getitem__(self, key: str) -> Any:
        value = self._fields.get(key)
        return ChainableUndefined(name=key) if value is None else _Metadata(value) if isinstance(value, dict) else value

    def __contains__(self, key: str) -> bool:
        return key in self._fields

    def __str__(self) -> str:
        return orjson.dumps(self._fields).decode()


def read_prompt(config: Config) -> str:
    """Return the text of the bundled prompt or the prompt file that translate.prompt names."""
    name = config.translate.prompt
    if name == "default" and (config.translate.instruction or config.translate.glossary):
        name = "guided"  # The text of the default prompt is part of the identity of runs, so it cannot gain variables.
    if name == config.translate.preset:
        return presets()[name].prompt
    bundled = {path.stem: path for path in (TEMPLATES / "prompts").glob("*.toml")}
    try:
        return bundled.get(name, config.path(name)).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise KletterError(
            f"translate.prompt: '{name}' is neither a bundled prompt ({', '.join(sorted(bundled))}) "
            f"nor a readable text file ({error})"
        ) from None


class Prompt:
    """A prompt file that is ready to be filled in, for one pair of languages."""

    def __init__(self, content: str, source: Language, target: Language, instruction: str | None = None) -> None:
        jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
        names = source.name, target.name, source.tag, target.tag
        jinja.globals = dict(zip(LANGUAGE_VARIABLES, map(_Wording, names), strict=True))
        self._templates = list(read_templates(content, jinja, jinja.overlay(finalize=_mark)))
        self._instruction = _Wording(instruction or "")
        self.variables = {name for template in self._templates for name in template.variables}
        marker = "\ue000"
        for context in _CONTEXTS:
            messages = self.render(marker, context)
            if not (messages and (last := messages[_request_index(messages)]).role in ("user", RAW)) or (
                marker not in last.content
            ):
                raise KletterError(
                    f"translate.prompt, line {self._templates[-1].line}: {{{{ text }}}} must be in the prompt or in "
                    "the last user message, which only the start of the assistant's reply may follow"
                )

    @classmethod
    def of(cls, settings: RunSettings) -> Self:
        return cls(settings.prompt, *settings.languages, settings.config.translate.instruction)

    @property
    def wording(self) -> str:
        """Return the prompt's own wording, without its example turns, which a good translation may resemble."""
        prompts = [self.render("", context) for context in _CONTEXTS]
        examples = {message for message in prompts[0][: _request_index(prompts[0])] if message.role != "system"}
        return "\n".join(message.content for prompt in prompts for message in prompt if message not in examples)

    def render(self, text: str, context: Context, metadata: str = "{}", terms: Sequence[Term] = ()) -> list[Message]:
        """Return the messages for a chunk, given its row's metadata as JSON. One that comes out empty is left out."""
        values = {
            "text": text,
            "previous_translation": context.translation,
            "previous_source": "" if context.translation else context.source,
            "metadata": _Metadata(orjson.loads(metadata)) if "metadata" in self.variables else None,
            "terms": terms,
            "instruction": self._instruction,
        }
        rendered = ((template, _fill(template, values)) for template in self._templates)
        return [message for template, message in rendered if message.content or template.is_blank]


def prompted_setup(settings: RunSettings) -> EngineSetup:
    """Return the setup of the run's engine, with a request in the run's prompt for it to try."""
    example = Prompt.of(settings).render("Hello.", Context())
    return settings.engine_setup._replace(example=example)


def _mark(value: object) -> str:
    return value if isinstance(value, _Wording) else f"{_BORDER}{str(value).replace(_BORDER, '')}{_BORDER}"


def _fill(template: MessageTemplate, values: dict[str, Any]) -> Message:
    try:
        pieces = template.content.render(values).split(_BORDER)
    except (TemplateError, TypeError, ValueError) as error:
        raise KletterError(f"translate.prompt, line {template.line}: the message cannot be made: {error}") from None
    if template.role == RAW:
        return Message(RAW, "".join(pieces), pieces=tuple(pieces), start_token=template.start_token)
    fields = None if template.fields is None else tuple((key, each.render()) for key, each in template.fields.items())
    return Message(template.role, "".join(pieces).strip(), fields)


def _request_index(messages: list[Message]) -> int:
    """Return the index of the message that asks for the translation, which a prefilled reply may follow."""
    return -2 if len(messages) > 1 and messages[-1].role == "assistant" else -1
