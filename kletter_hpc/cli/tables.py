"""Tables as plain text."""

import io
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> str:
    """Return a table as plain text. The first `left` columns are aligned left, and the others right."""
    grid = Table(box=box.SIMPLE_HEAD)
    for number, heading in enumerate(headings):
        grid.add_column(heading, justify="left" if number < left else "right")
    for row in rows:
        grid.add_row(*row)
    Console(file=(text := io.StringIO()), width=400, markup=False, emoji=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).strip("\n")


def counts(by_name: dict[str, int]) -> str:
    """Return counts as text, such as "3 loop, 1 refusal"."""
    return ", ".join(f"{count:,} {name}" for name, count in by_name.items())
