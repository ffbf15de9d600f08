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
                nearest = get_close_matches(key.lower(), cls.model_fields, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key '{key}'; did you mean '{nearest}'?")
        return values


def describe(error: ValidationError) -> str:
    """Each problem with its key. Values are left out, since one might be a secret."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        message = "this key is required" if problem["type"] == "missing" else problem["msg"]
        problems.append(f"{key}: " * bool(key) + message.removeprefix("Value error, "))
    return "\n  ".join(problems)
