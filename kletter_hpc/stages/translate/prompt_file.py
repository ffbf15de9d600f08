"""Reading a prompt file, which is TOML with a list of messages or with one raw prompt, and naming its faults."""

import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple, Self

from jinja2 import Environment, Template, TemplateSyntaxError, meta
from pydantic import Field, ValidationError, model_validator

from kletter_hpc.common.errors import KletterError
from kletter_hpc.config.table import Table, describe
from kletter_hpc.engines.base import RAW

LANGUAGE_VARIABLES = ("source_language", "target_language", "source_code", "target_code")
VARIABLES = (*LANGUAGE_VARIABLES, "text", "previous_translation", "previous_source", "metadata", "terms", "instruction")
_SINGLE_BRACES = re.compile(rf"(?<!\{{)\{{ *({'|'.join(VARIABLES)}) *\}}")
_CONTENT_KEY = re.compile(r"\b(?:content|prompt)\s*=|\[\[messages\.content\]\]")


class _Message(Table):
    role: str
    content: str | list[dict[str, str]]

    @model_validator(mode="after")
    def _check_structure(self) -> Self:
        if isinstance(self.content, list) and (len(self.content) != 1 or "text" not in self.content[0]):
            raise ValueError("a list as content must hold one table, with the key text")
        return self


class _File(Table):
    messages: list[_Message] = Field(default=[])
    prompt: str | None = None
    start_token: bool = True

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if bool(self.messages) == (self.prompt is not None):
            raise ValueError("it has both" if self.messages else "it has neither")
        if self.messages and not self.start_token:
            raise ValueError("start_token is for a raw prompt, since a chat template decides it for messages")
        return self


class MessageTemplate(NamedTuple):
    role: str
    content: Template
    fields: dict[str, Template] | None
    """The keys beside `text` if the content is structured."""
    variables: set[str]
    is_blank: bool
    """Whether the file asks for an empty message, as some models were trained with."""
    start_token: bool
    line: int


def read_templates(text: str, jinja: Environment, raw_jinja: Environment) -> Iterator[MessageTemplate]:
    """Yield the messages of a prompt file. A raw prompt is one message with the role RAW."""
    try:
        file = _File.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise KletterError(f"translate.prompt: its file is not TOML ({error})") from None
    except ValidationError as error:
        raise KletterError(
            f"translate.prompt needs either [[messages]] with role and content, or the key prompt: {describe(error)}"
        ) from None
    lines = ["" if line.lstrip().startswith("#") else line for line in text.split("\n")]
    starts = iter(number for number, line in enumerate(lines, 1) if _CONTENT_KEY.search(line))
    for message in file.messages or [_Message(role=RAW, content=file.prompt or "")]:
        source = _Source(jinja if file.messages else raw_jinja, lines, next(starts, 1))
        fields = None if isinstance(message.content, str) else dict(message.content[0])
        content = str(message.content) if fields is None else fields.pop("text")
        yield MessageTemplate(
            message.role.lower(),
            source.compile(content, VARIABLES),
            # The model's chat template decides where these go, so they may hold nothing of a document.
            None if fields is None else {key: source.compile(each, LANGUAGE_VARIABLES) for key, each in fields.items()},
            meta.find_undeclared_variables(jinja.parse(content)),
            not content,
            file.start_token,
            source.first_line,
        )


class _Source(NamedTuple):
    """The place of a message in its file."""

    jinja: Environment
    lines: list[str]
    first_line: int

    def compile(self, template: str, variables: tuple[str, ...]) -> Template:
        if single := _SINGLE_BRACES.search(template):
            raise self._fault(single[0], f"{single[0]} would be sent as it stands; write {{{{ {single[1]} }}}}")
        if re.search(r"[\f\x08]", template):
            raise self._fault("\\", "TOML has read a backslash as an escape; put the text between ''' instead")
        try:
            for name in sorted(meta.find_undeclared_variables(self.jinja.parse(template)) - set(variables)):
                raise self._fault(name, f"'{name}' is undefined; the variables here are {', '.join(variables)}")
            return self.jinja.from_string(template)
        except TemplateSyntaxError as error:
            raise self._fault(template.split("\n")[error.lineno - 1].strip()[-20:], str(error.message)) from None

    def _fault(self, clue: str, problem: str) -> KletterError:
        """Return an error that names the message's first line with the clue in it."""
        found = (number for number, line in enumerate(self.lines, 1) if number >= self.first_line and clue in line)
        return KletterError(f"translate.prompt, line {next(found, self.first_line)}: {problem}")
