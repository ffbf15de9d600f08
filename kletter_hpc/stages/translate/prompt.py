"""Prompt files: TOML with a list of messages, each a Jinja template."""

import re
import tomllib
from typing import NamedTuple

from jinja2 import StrictUndefined, TemplateError
from jinja2.sandbox import SandboxedEnvironment
from pydantic import ValidationError, field_validator

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.resources import TEMPLATES
from kletter_hpc.config import Config
from kletter_hpc.config.table import Table, describe
from kletter_hpc.engines.base import Message

_VARIABLES = ("source_language", "target_language", "text", "previous_translation", "previous_source")


class _PromptMessage(Table):
    role: str
    content: str

    @field_validator("content")
    @classmethod
    def _refuse_common_mistakes(cls, content: str) -> str:
        if single := re.search(rf"(?<!\{{)\{{ *({'|'.join(_VARIABLES)}) *\}}", content):
            raise ValueError(f"{single[0]} would be sent as it stands; write {{{{ {single[1]} }}}}")
        if re.search(r"[\f\x08]", content):
            raise ValueError("TOML has read a backslash as an escape; put the text between ''' instead")
        return content


class _PromptFile(Table):
    messages: list[_PromptMessage]


class Context(NamedTuple):
    """The end of the text before a chunk. At the start of a strand, only its source is known."""

    translation: str = ""
    source: str = ""


def read_prompt(config: Config) -> str:
    """Return the text of the bundled prompt or the prompt file that translate.prompt names."""
    name = config.translate.prompt
    bundled = {path.stem: path for path in (TEMPLATES / "prompts").glob("*.toml")}
    try:
        return bundled.get(name, config.path(name)).read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise KletterError(
            f"translate.prompt: '{name}' is neither a bundled prompt ({', '.join(sorted(bundled))}) "
            f"nor a readable text file ({error})"
        ) from None


class Prompt:
    def __init__(self, content: str, source_language: str, target_language: str) -> None:
        jinja = SandboxedEnvironment(undefined=StrictUndefined, trim_blocks=True)
        jinja.globals = {"source_language": source_language, "target_language": target_language}
        marker = "\ue000"
        try:
            messages = _PromptFile.model_validate(tomllib.loads(content)).messages
            self._templates = [(each.role.lower(), jinja.from_string(each.content)) for each in messages]
            last_messages = [
                self.render(marker, context)[-1] for context in (Context(), Context("a"), Context("", "a"))
            ]
        except tomllib.TOMLDecodeError as error:
            raise KletterError(f"translate.prompt: its file is not TOML ({error})") from None
        except ValidationError as error:
            raise KletterError(
                f"translate.prompt needs [[messages]] with role and content: {describe(error)}"
            ) from None
        except (TemplateError, IndexError) as error:
            raise KletterError(f"translate.prompt: {error}; the variables are {', '.join(_VARIABLES)}") from None
        if any(last.role != "user" or not last.content.endswith(marker) for last in last_messages):
            raise KletterError("translate.prompt: the last message must be the user's, and end with {{ text }}")

    @property
    def instruction(self) -> str:
        """Return the prompt's own wording, without its example turns, which a good translation may resemble."""
        contexts = (Context(), Context("-"), Context("", "-"))
        prompts = [self.render("", context) for context in contexts]
        examples = {message for message in prompts[0][:-1] if message.role != "system"}
        return "\n".join(message.content for prompt in prompts for message in prompt if message not in examples)

    def render(self, text: str, context: Context) -> list[Message]:
        """Return the messages for a chunk. A message that comes out empty is left out."""
        values = {
            "text": text,
            "previous_translation": context.translation,
            "previous_source": "" if context.translation else context.source,
        }
        rendered = (Message(role, template.render(values).strip()) for role, template in self._templates)
        return [message for message in rendered if message.content]
