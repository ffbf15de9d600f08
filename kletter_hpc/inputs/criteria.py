"""Testing rows against `where`, and reading the field that ranks them."""

import datetime
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.config.schema import InputConfig
from kletter_hpc.config.where import Condition, kind_of
from kletter_hpc.inputs.readers import BadRow
from kletter_hpc.inputs.rows import UNWANTED, Row, RowParser, field_names, folder_value, locate
from kletter_hpc.text.tokens import Tokenizer

# A few values of the wrong kind are bad rows. More mean that the config does not fit the input.
_FEW_ROWS, _FEW_SHARE = 10, 0.05
_MOST_NAMES = 60


@dataclass(slots=True)
class FieldUse:
    """What the rows have held in a field that the config names."""

    comparable: int = 0
    wrong: int = 0
    """The rows whose value is of another kind than the config expects."""
    absent: int = 0
    example: str = ""
    """A description of a wrong value or, if there was none, the fields of a row that lacks this one."""

    def add(self, other: FieldUse) -> None:
        self.example = other.example if other.wrong or not self.example else self.example
        self.comparable += other.comparable
        self.wrong += other.wrong
        self.absent += other.absent


class Criteria:
    """The conditions of a `where` table and the field that ranks rows. It counts what the rows hold in them."""

    def __init__(self, table: str, where: dict[str, Condition], rank_by: str | None = None) -> None:
        self.uses: dict[str, FieldUse] = {}
        """The uses of each field, by the key of the config that names it."""
        self._conditions = [
            (name, self.uses.setdefault(f"{table}.where.{name}", FieldUse()), each.kinds, _test_of(each))
            for name, each in where.items()
        ]
        self._rank_by = rank_by and (rank_by, self.uses.setdefault(f"{table}.rank_by '{rank_by}'", FieldUse()))
        self._from_folders: dict[str, object] = {}

    def enter(self, path: Path) -> None:
        """Begin a file. A folder above it that is named like `lang=en` gives its rows that field."""
        names = [name for name, *_ in self._conditions] + ([self._rank_by[0]] if self._rank_by else [])
        self._from_folders = {name: folder_value(path.parent.parts, name) for name in names}

    def matches(self, fields: dict[str, Any]) -> bool | str:
        """Return whether the row meets every condition or, if a value of the wrong kind leaves that open, why."""
        verdict: bool | str = True
        for name, use, kinds, test in self._conditions:
            wrong_before = use.wrong
            value = self._value(fields, name, use, kinds)
            if use.wrong > wrong_before:
                verdict = verdict and f"the field '{name}' holds {use.example}"
            elif value is None or not test(value):
                verdict = False
        return verdict

    def rank(self, fields: dict[str, Any]) -> float:
        """Return the row's value in the ranking field. A row without a number there ranks last."""
        if not self._rank_by:
            return 0
        value = self._value(fields, *self._rank_by, {"a number"})
        return -math.inf if value is None else float(Decimal(value))  # Decimal takes integers of any size.

    def _value(self, fields: dict[str, Any], name: str, use: FieldUse, kinds: set[str]) -> Any:
        """Return a field's value, or None if the row has none of these kinds."""
        value = place[0][place[1]] if (place := locate(fields, name)) else self._from_folders.get(name)
        if type(value) not in (int, float, str):
            value = _as_json_would_hold(value)
        if value is None or value != value:
            use.absent += 1
            use.example = use.example or ", ".join(list(field_names(fields))[:_MOST_NAMES])
            return None
        if kind_of(value) not in kinds:
            use.wrong += 1
            use.example = f"{kind_of(value)} ({value!r:.40}), where the config expects {' or '.join(sorted(kinds))}"
            return None
        use.comparable += 1
        return value


def _as_json_would_hold(value: object) -> object:
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return float(value) if isinstance(value, Decimal) else value


def _test_of(condition: Condition) -> Callable[[Any], bool]:
    if condition.values:
        return set(condition.values).__contains__
    low, high = condition.min, condition.max
    if isinstance(high, str):
        high += "\U0010ffff"  # So that the max "2024-12-31" admits "2024-12-31T10:00".
    return lambda value: (low is None or value >= low) and (high is None or value <= high)


def refuse_unfit_fields(uses: Iterable[dict[str, FieldUse]], rows: str = "row") -> dict[str, FieldUse]:
    """Add up the fields' uses, and raise an error for a field that no row has or that holds the wrong kind of value."""
    total: dict[str, FieldUse] = {}
    for each in uses:
        for key, use in each.items():
            total.setdefault(key, FieldUse()).add(use)
    for key, use in total.items():
        if use.wrong and (not use.comparable or use.wrong > max(_FEW_ROWS, _FEW_SHARE * use.comparable)):
            raise PermanentError(f"{key}: in {use.wrong:,} rows this field holds {use.example}")
        if use.absent and not use.comparable:
            raise PermanentError(f"{key}: no {rows} has a value in this field; the fields are {use.example}")
    return total


class ChoosingParser(RowParser):
    """A parser that also ranks each row, and marks it as unwanted if it does not meet the conditions."""

    def __init__(
        self,
        config: InputConfig,
        path: Path,
        name: str,
        detokenizer: Callable[[], Tokenizer],
        criteria: Criteria,
        needs_only_text: bool = True,
    ) -> None:
        super().__init__(config, path, name, detokenizer, needs_only_text)
        self._criteria = criteria
        criteria.enter(path)
        self.rank = 0.0
        """The rank of the row that was parsed last."""

    def parse(self, number: int, fields: dict[str, Any] | BadRow) -> Row:
        # A row that cannot be read may be a wanted one, so it is rejected and not skipped.
        verdict: bool | str = True
        self.rank = -math.inf
        if not isinstance(fields, BadRow) and (verdict := self._criteria.matches(fields)):
            self.rank = self._criteria.rank(fields)
        row = super().parse(number, fields)
        if not verdict:
            row.reason = UNWANTED
        elif isinstance(verdict, str) and not row.reason:
            row.reason, row.detail = "invalid_value", verdict
        return row
