"""The [engine] table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from kletter_hpc.config.registry import ENGINES, registered
from kletter_hpc.config.table import Table

if TYPE_CHECKING:
    from kletter_hpc.engines.base import Engine, EngineSetup

_SET_ELSEWHERE = {
    "model": "engine.model",
    "tokenizer": "engine.tokenizer",
    "revision": "engine.revision",
    "hf_token": "the variable HF_TOKEN",
}


class EngineConfig(Table):
    """The keys that all engines share. Each engine's module has a subclass that says how it behaves."""

    extra: ClassVar[tuple[str, str] | None] = None
    """The module that the engine imports, and the extra of this package that installs it."""
    is_remote: ClassVar[bool] = False
    """Whether the model runs behind `url`. Then no weights are downloaded, and all tasks share one server."""
    chats: ClassVar[bool] = True
    """Whether the model follows a prompt. A model that does not can only translate sentences."""

    kind: str
    """The engine that translates: `vllm`, `openai` or `ctranslate2`."""
    model: str
    """The model's Hub name or folder; for `openai`, the name under which the endpoint serves it."""
    revision: str | None = None
    """Hub branch, tag or commit of the model. A run keeps the commit that it started with."""
    tokenizer: str | None = None
    """Hub name or folder of the tokenizer; by default the model's."""
    concurrency: PositiveInt | None = None
    """Requests kept in flight; by default a tenth more than vLLM runs at once, and 64 for the other engines."""
    timeout: PositiveFloat = 600
    """A request counts as stalled after this many seconds without a reply (`openai`) or without any token (`vllm`)."""
    retry_seconds: NonNegativeFloat = 60
    """Seconds to wait for an engine that fails every request, before the task stops."""
    url: str | None = None
    """`openai` only: the endpoint, such as `http://127.0.0.1:8000/v1`."""
    api_key_env: str = Field(default="OPENAI_API_KEY", pattern=r"^[A-Z_][A-Z0-9_]*$")
    """`openai` only: the name of the environment variable that holds the key."""
    prefix: str | None = None
    """`ctranslate2` only: the text put before each sentence, such as `>>deu<<`; by default T5's task prefix."""
    args: dict[str, Any] = Field(default={})
    """Options for the engine: vLLM's `AsyncEngineArgs`, extra request fields, or `ctranslate2.Translator` options."""

    @property
    def slots(self) -> int:
        """Return the number of requests to keep in flight."""
        return self.concurrency or 64

    @property
    def gpus(self) -> int:
        """Return the number of GPUs that one engine occupies."""
        return 0

    @property
    def output_args(self) -> dict[str, Any]:
        """Return those of `args` that change what the model writes. They are fixed once a run has translated."""
        return self.args

    def context_length(self, setup: EngineSetup) -> int | None:
        """Return the most tokens that a prompt and its reply may have together, if that is known."""
        return None

    def check(self, setup: EngineSetup, thorough: bool) -> list[str]:
        """Raise what would stop the engine in this environment, and return warnings."""
        return []

    def isolate(self, first_gpu: int | None) -> Path | None:
        """Keep the engine apart from others on its node, and return the folder of its compile caches if it has one."""
        return None

    def start(self, setup: EngineSetup) -> Engine:
        """Start the engine. This is called inside the event loop that will use it."""
        raise NotImplementedError

    @field_validator("kind")
    @classmethod
    def _is_registered(cls, kind: str) -> str:
        registered(ENGINES, kind)
        return kind

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        for key in self.args.keys() & _SET_ELSEWHERE.keys():
            raise ValueError(f"args.{key} cannot be set here; use {_SET_ELSEWHERE[key]}")
        if self.url and not self.is_remote:
            raise ValueError(f"url is for kind 'openai'; a '{self.kind}' engine runs inside the task")
        return self


def _as_its_kind(table: Any) -> Any:
    """Validate an [engine] table with the subclass that its `kind` names."""
    fields = table.model_dump(exclude_unset=True) if type(table) is EngineConfig else table
    kind = fields.get("kind") if isinstance(fields, dict) else None
    return registered(ENGINES, kind).model_validate(fields) if kind in list(ENGINES) else table


AnyEngineConfig = Annotated[SerializeAsAny[EngineConfig], BeforeValidator(_as_its_kind)]
