"""Recipes. A recipe is the model, the prompt, the sampling and the chunking that made a translation."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from kletter_hpc.common.hashing import fingerprint
from kletter_hpc.stages.run import RunSettings

_OF_THE_CORPUS = ("translate.source", "translate.target", "translate.shard_tokens", "translate.bucket_edges")


class Recipe(BaseModel):
    """What the report and the card say of a recipe."""

    name: str
    """The last part of the model's name, and a fingerprint of all the settings."""
    model: str
    revision: str | None
    """The model's Hub commit, or else the digest of its files. An endpoint's model has neither."""
    engine: str
    prompt: str | None
    """The text of the prompt file, or None if the model takes no prompt."""
    sampling: dict[str, Any]
    chunk_tokens: int
    context_tokens: int
    buckets: list[str]
    """The length buckets that have token limits of their own."""


def is_of_recipe(key: str) -> bool:
    """Return whether a key of the identity belongs to the recipe. Only these can change in a run that has begun."""
    return key.startswith(("engine.", "sampling.", "translate.")) and key not in _OF_THE_CORPUS


def describe_recipe(settings: RunSettings, identity: dict[str, Any]) -> Recipe:
    """Return the recipe of these settings, given the keys of their identity."""
    config, weights = settings.config, settings.models.get("engine.model")
    keys = {key: value for key, value in identity.items() if is_of_recipe(key)}
    return Recipe(
        name=f"{Path(config.engine.model).name}-{fingerprint(keys)[:8]}",
        model=config.engine.model,
        revision=weights and (weights.commit or weights.digest),
        engine=config.engine.kind,
        prompt=settings.prompt if config.engine.chats else None,
        sampling=config.sampling.model_dump(),
        chunk_tokens=config.translate.chunk_tokens,
        context_tokens=config.translate.context_tokens,
        buckets=list(config.translate.buckets),
    )
