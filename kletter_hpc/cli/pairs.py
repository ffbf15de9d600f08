"""Printing checked pairs, and documents side by side."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kletter_hpc.common.errors import KletterError
from kletter_hpc.common.logs import printable
from kletter_hpc.stages.documents import Document


def print_line(row: object) -> None:
    """Print a row as one line of JSON."""
    sys.stdout.buffer.write(to_json(row, inf_nan_mode="null", bytes_mode="base64") + b"\n")


def print_checks(results: Iterable[dict[str, Any]]) -> None:
    faults: Counter[str] = Counter()
    rows = faulty = 0
    first_unreadable = ""
    for rows, result in enumerate(results, 1):
        print_line(result)
        faults.update(result["faults"])
        faulty += bool(result["faults"])
        if "detail" in result and not first_unreadable:
            first_unreadable = f"row {rows - 1}: {result['detail']}"
    sys.stdout.flush()
    if rows and faults["unreadable"] == rows:
        raise KletterError(f"no row could be checked ({first_unreadable})")
    counts = "".join(f", {count:,} {fault}" for fault, count in faults.most_common())
    print(f"{faulty:,} of {rows:,} pairs have faults{counts}", file=sys.stderr)


def print_scores(results: Iterable[dict[str, Any]]) -> None:
    notes: Counter[str] = Counter()
    for result in results:
        print_line(result)
        if "note" in result:
            notes[
                "could not be used, and have a note in place of a score"
                if result["proxy_score"] is None
                else "have an empty text, and score 0"
            ] += 1
    sys.stdout.flush()
    for note, count in notes.items():
        print(f"{count:,} rows {note}", file=sys.stderr)


def print_teacher_scores(results: Iterable[dict[str, Any]]) -> None:
    rows, scored, total, first_note = 0, 0, 0.0, ""
    for rows, result in enumerate(results, 1):
        print_line(result)
        if result["teacher_score"] is not None:
            scored, total = scored + 1, total + result["teacher_score"]
        elif not first_note:
            first_note = f"row {rows - 1}: {result['note']}"
    sys.stdout.flush()
    if rows and not scored:
        raise KletterError(f"no row could be scored ({first_note})")
    unscored = f"; {rows - scored:,} have a note in place of a score, such as {first_note}" if first_note else ""
    print(printable(f"{scored:,} pairs have a mean score of {total / max(scored, 1):.4f}{unscored}"), file=sys.stderr)


def print_documents(documents: list[Document], as_json: bool) -> None:
    console = Console(width=None if sys.stdout.isatty() else 160)
    for document in documents:
        if as_json:
            print_line(document.record | {"source": document.source})
            continue
        record, source, text = document.record, document.source or "", document.text or ""
        title = f"{record['id']}  ({record['origin']['file']}, row {record['origin']['row']})"
        if document.reason:
            title += f"\nrejected as {document.reason}: {record['detail']}"
            pairs = [(source[slice(*record["failed_span"] or [None])], text)]
        else:
            title += f"\nwarnings: {', '.join(record['warnings'])}" if record["warnings"] else ""
            left, right = source.strip().split("\n"), text.strip().split("\n")
            pairs = list(zip(left, right, strict=True)) if len(left) == len(right) else [(source, text)]
        table = Table(box=box.MINIMAL, expand=True)
        for heading in ("source", "last attempt" if document.reason else "translation"):
            table.add_column(heading, ratio=1, overflow="fold")
        for pair in pairs:
            table.add_row(*map(_plain, pair))
        console.print(_plain(title), table)


def _plain(text: str) -> Text:
    return Text(printable(text))
