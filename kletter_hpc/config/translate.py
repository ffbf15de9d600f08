"""The [translate] and [sampling] tables."""

from bisect import bisect_left
from typing import Annotated, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from kletter_hpc.config.presets import presets
from kletter_hpc.config.table import Table

ChunkTokens = Annotated[int, Field(ge=8)]


class Budget(NamedTuple):
    """The token limits of one length bucket."""

    chunk_tokens: int
    context_tokens: int
    alpha: float
    beta: int
    max_output_tokens: int


class BucketConfig(Table):
    """One [translate.buckets.NAME] table, which overrides token limits for the documents of one length bucket."""

    chunk_tokens: ChunkTokens | None = None
    """The value of `translate.chunk_tokens` for this bucket."""
    context_tokens: NonNegativeInt | None = None
    """The value of `translate.context_tokens` for this bucket."""
    alpha: PositiveFloat | None = None
    """The value of `translate.alpha` for this bucket."""
    beta: NonNegativeInt | None = None
    """The value of `translate.beta` for this bucket."""
    max_output_tokens: PositiveInt | None = None
    """The value of `translate.max_output_tokens` for this bucket."""


class TranslateConfig(Table):
    """The [translate] table, which sets the languages, the prompt and how documents are cut into requests."""

    target: str
    """The code of the language to translate into, such as `de` or `pt-BR`."""
    source: str = "en"
    """The code of the corpus's language."""
    target_name: str | None = None
    """What the prompt calls the target language; by default its English name."""
    source_name: str | None = None
    """What the prompt calls the source language; by default its English name."""
    preset: str | None = None
    """A family of dedicated translators, such as `hy-mt2`. It sets the prompt, the token limits and the sampling,
    except for the keys that the config sets itself.
    """
    prompt: str = "default"
    """A bundled prompt (`default`, `paper`) or the path of a prompt file."""
    instruction: str | None = None
    """A sentence that is added to the default prompt, such as `Address the reader with the formal "Sie".`"""
    glossary: str | None = None
    """The path of a CSV file with a column of terms for each language. Those that occur in a chunk enter its prompt."""
    shard_tokens: PositiveInt = 100_000_000
    """The number of source tokens in a shard, which is the work of one task. Aim at several hours per shard."""
    chunk_tokens: ChunkTokens = 2000
    """The most source tokens in one request. A longer document is cut into chunks."""
    context_tokens: NonNegativeInt = 256
    """The number of tokens from the end of the previous chunk's translation that a request includes as context."""
    alpha: PositiveFloat = 2.0
    """The factor in a request's output limit, `min(max_output_tokens, ceil(alpha * source tokens + beta))`."""
    beta: NonNegativeInt = 128
    """The number of tokens that a request may generate beyond `alpha` times its source tokens."""
    max_output_tokens: PositiveInt = 32_768
    """The most tokens that any request may generate, even a retry."""
    strands: bool = True
    """Split a document that would outlast the rest of its shard into strands: runs of consecutive chunks that are
    translated in parallel.
    """
    protect: bool = True
    """Copy fenced code without generating it, and ask again for a passage that loses inline code, maths, a URL, a link
    target, an address, a tag, a template variable or markup.
    """
    max_attempts: Annotated[int, Field(ge=1, le=10)] = 4
    """The number of tries at a passage before it counts as untranslated. While tries still mend parts of a chunk, it
    gets up to twice as many.
    """
    probes: list[str] = Field(default=[])
    """Easy sentences in the source language to test the engine with. Those in templates/languages are bundled."""
    bucket_edges: list[PositiveInt] = Field(default=[1024 * k for k in (4, 8, 12, 16, 20, 32, 64)])
    """The most source tokens of a document in each length bucket. Longer documents are in the bucket `overflow`."""
    buckets: dict[str, BucketConfig] = Field(default={})
    """Token limits for single length buckets, by name, as in `[translate.buckets.64k]`."""

    @property
    def bucket_names(self) -> list[str]:
        return [f"{e // 1024}k" if e % 1024 == 0 else str(e) for e in self.bucket_edges] + ["overflow"]

    def bucket_index(self, tokens: int) -> int:
        return bisect_left(self.bucket_edges, tokens)

    def budgets(self) -> list[Budget]:
        """Return the token limits of each length bucket, shortest first."""
        shared = self.model_dump(include=set(Budget._fields))
        overrides = (self.buckets.get(name, BucketConfig()) for name in self.bucket_names)
        return [Budget(**shared | bucket.model_dump(exclude_none=True)) for bucket in overrides]

    @field_validator("preset")
    @classmethod
    def _check_preset(cls, name: str | None) -> str | None:
        if name is not None and name not in presets():
            raise ValueError(f"there is no preset '{name}'; the presets are {', '.join(presets())}")
        return name

    @model_validator(mode="after")
    def _check_buckets(self) -> Self:
        if self.bucket_edges != sorted(set(self.bucket_edges)):
            raise ValueError("bucket_edges must rise, each edge larger than the one before")
        for name in self.buckets.keys() - self.bucket_names:
            raise ValueError(f"there is no bucket '{name}'; the buckets are {', '.join(self.bucket_names)}")
        return self


class SamplingConfig(Table):
    """The [sampling] table, which says how the model picks its tokens."""

    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The sampling temperature; 0 is greedy decoding."""
    retry_temperature: Annotated[float, Field(ge=0, le=2)] = 0.7
    """The temperature of a retry that needs a different output."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The probability mass that nucleus sampling draws from; 1 turns it off."""
    top_k: NonNegativeInt = 0
    """The number of likeliest tokens to sample from; 0 turns the limit off."""
    presence_penalty: float = 0.0
    """The penalty on tokens that have already occurred. Best left at 0: a translation must repeat what its source
    repeats.
    """
    repetition_penalty: PositiveFloat = 1.0
    """The factor against tokens that are in the prompt or have been generated; 1 turns it off. Set it only if the
    model's makers advise it.
    """
    stop: list[Annotated[str, Field(min_length=1)]] = Field(default=[])
    """Strings that end a reply, for a model that would go on after its translation. One that occurs in a chunk's source
    is not used for that chunk.
    """
    frequency_penalty: float = 0.0
    """The penalty on tokens by how often they have occurred. Best left at 0: a translation must repeat what its source
    repeats.
    """
