"""The base class of the config's tables, and the wording of their errors."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class Table(BaseModel):
    """A table of the config. It refuses an unknown key, and suggests what may have been meant."""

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
    """Return the name of another main table that has this key, or None. A table's name follows from its class's."""
    tables = [
        table for table in Table.__subclasses__() if table is not other_than and table.__name__.endswith("Config")
    ]
    homes = [table.__name__.removesuffix("Config").lower() for table in tables if key in table.model_fields]
    return next((home for home in ("input", "translate", "engine", "sampling", "quality") if home in homes), None)


def describe(error: ValidationError) -> str:
    """Return one line per problem, with its key. Values are left out, since one might be a secret."""
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        message = "this key is required" if problem["type"] == "missing" else problem["msg"]
        problems.append((f"{key}: " if key else "") + message.removeprefix("Value error, "))
    return "\n  ".join(problems)
