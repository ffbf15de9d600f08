"""What every table of the config has in common."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_the_nearest_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                if (home := _table_with(key.lower(), cls)) and not get_close_matches(
                    key.lower(), cls.model_fields, cutoff=0.8
                ):
                    raise ValueError(f"unknown key '{key}'; it belongs in [{home}]")
                nearest = get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key '{key}'; did you mean '{nearest}'?")
        return values


def _table_with(key: str, other_than: type[Table]) -> str | None:
    """Tables are named like their classes."""
    tables = [own for own in Table.__subclasses__() if own is not other_than and own.__name__.endswith("Config")]
    homes = [own.__name__.removesuffix("Config").lower() for own in tables if key in own.model_fields]
    return next((home for home in ("input", "translate", "engine", "sampling", "quality") if home in homes), None)


def describe(error: ValidationError) -> str:
    """Each problem with its key. Values are left out, since one might be a secret."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        message = "this key is required" if problem["type"] == "missing" else problem["msg"]
        problems.append(f"{key}: " * bool(key) + message.removeprefix("Value error, "))
    return "\n  ".join(problems)
