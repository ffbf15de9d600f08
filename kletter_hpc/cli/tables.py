"""Tables as plain text."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """All but the first `left` columns are set to the right."""
    own = Table(box=box.SIMPLE_HEAD)
    for number, heading in enumerate(headings):
        own.add_column(heading, justify="left" if number < left else "right")
    for row in rows:
        own.add_row(*row)
    Console(file=(text := io.StringIO()), width=400, markup=False, emoji=False).print(own)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip("\n")


def counts(by_name: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in by_name.items())
