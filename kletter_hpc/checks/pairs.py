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
        if (problem := problem_of(row)) or isinstance(row, str):
            yield id_of(row) | {"faults": ["unreadable"], "warnings": [], "detail": problem}
        else:
            verdict = checker.check(row["src"].strip(), (row["mt"] or "").strip())
            yield id_of(row) | {"faults": verdict.faults, "warnings": verdict.warnings}


def problem_of(row: dict[str, Any] | str) -> str | None:
    """Return why a row is no pair of a source and its translation, or None if it is one."""
    if isinstance(row, str):
        return row
    if isinstance(row.get("src"), str) and "mt" in row and isinstance(row["mt"], str | None):
        return None
    fields = ", ".join(f"{name} ({type(value).__name__})" for name, value in row.items())
    return f"the row needs text in the fields src and mt, but its fields are {fields}"


def id_of(row: dict[str, Any] | str) -> dict[str, Any]:
    return {"id": row["id"]} if isinstance(row, dict) and "id" in row else {}
