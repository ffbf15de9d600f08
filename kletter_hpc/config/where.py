"""Conditions on the fields of a row, as `input.where` and `redo.where` give them."""

import datetime
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StrictBool, StrictFloat, StrictInt, StrictStr, model_validator

from kletter_hpc.config.table import Table

Value = StrictBool | StrictInt | StrictFloat | StrictStr
_KINDS: dict[type, str] = {bool: "true or false", int: "a number", float: "a number", str: "text"}


def kind_of(value: object) -> str:
    """Return what a value is, in a user's words. Only values of one kind can be compared."""
    return _KINDS.get(type(value), "a list or an object")


class Condition(Table):
    """The values that a field may have: a range with both ends included, or a list."""

    min: Value | None = None
    max: Value | None = None
    values: Annotated[list[Value], Field(min_length=1)] | None = None

    @property
    def kinds(self) -> set[str]:
        return {kind_of(value) for value in self.values or (self.min, self.max) if value is not None}

    @model_validator(mode="before")
    @classmethod
    def _from_a_list_or_a_value(cls, given: Any) -> Any:
        if isinstance(given, Condition):
            return given
        table = given if isinstance(given, dict) else {"values": given if isinstance(given, list) else [given]}
        return {key: _plain(value) for key, value in table.items()}

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.values is None) == (self.min is None and self.max is None):
            raise ValueError("give min, max or both, or else a list of the values that are allowed")
        if self.values is None and self.kinds not in ({"a number"}, {"text"}):
            raise ValueError("min and max must both be numbers, or both be text or dates")
        if self.min is not None and self.max is not None and self.min > self.max:  # type: ignore[operator]
            raise ValueError("min is greater than max, so no row could match")
        return self


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, float):
        return float(value)  # The config's parser gives some numbers a type of their own.
    return value.isoformat() if isinstance(value, datetime.date) else value


def _with_dotted_names(where: Any) -> Any:
    """Turn nested tables back into dotted names. TOML nests `meta.lang = …` unless the name is in quotes."""
    if not isinstance(where, dict):
        return where
    flat: dict[str, Any] = {}
    for name, given in where.items():
        if isinstance(given, dict) and given and given.keys().isdisjoint(Condition.model_fields):
            flat |= {f"{name}.{inner}": value for inner, value in _with_dotted_names(given).items()}
        else:
            flat[name] = given
    return flat


Where = Annotated[dict[str, Condition], BeforeValidator(_with_dotted_names)]
