"""Checking another tool's translations."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kletter_hpc.checks.checker import Checker
from kletter_hpc.text.languages import language


def pair_checker(source: str, target: str, language_model: Path | None) -> Checker:
    """Return a checker for translations that were made outside a run."""
    return Checker(language(source), language(target), language_model)


def check_rows(checker: Checker, rows: Iterable[dict[str, Any] | str]) -> Iterator[dict[str, Any]]:
    """Yield one result per row. A string stands for a row that could not be read, and says why."""
    for row in rows:
        if isinstance(row, str):
            yield {"faults": ["unreadable"], "warnings": [], "detail": row}
        elif not isinstance(row.get("src"), str) or "mt" not in row or not isinstance(row["mt"], str | None):
            fields = ", ".join(f"{name} ({type(value).__name__})" for name, value in row.items())
            detail = f"the row needs text in the fields src and mt, but its fields are {fields}"
            yield _id(row) | {"faults": ["unreadable"], "warnings": [], "detail": detail}
        else:
            verdict = checker.check(row["src"].strip(), (row["mt"] or "").strip())
            yield _id(row) | {"faults": verdict.faults, "warnings": verdict.warnings}


def _id(row: dict[str, Any]) -> dict[str, Any]:
    return {"id": row["id"]} if "id" in row else {}
