"""The manifests of the stages that choose a run's rows: scan, deduplicate and draw."""

from pydantic import BaseModel

from kletter_hpc.inputs.criteria import FieldUse
from kletter_hpc.stages.prepare.parts import FileRead
from kletter_hpc.store.commit import Manifest

KEYS = "keys.bin"
STEPS = ("input", "where", "deduplicate", "sample", "max_tokens")
"""The input, and then the keys that choose from it, in the order in which they apply."""
SKIP_REASONS = dict(zip(STEPS[1:], ("filtered", "duplicate", "not_sampled", "over_budget"), strict=True))


class Amount(BaseModel):
    """A number of rows with the characters of their texts."""

    rows: int = 0
    characters: int = 0

    def add(self, rows: int, characters: int) -> None:
        self.rows += rows
        self.characters += characters


class ScanOutline(Manifest):
    """The part of a scan's manifest that the stage's summary holds."""

    input: Amount


class Scan(ScanOutline):
    matching: Amount
    """The rows that meet `input.where`. Only these have keys."""
    inputs: list[FileRead]
    field_uses: dict[str, FieldUse]


class Rule(BaseModel):
    """What one instalment admits. A row is in the first instalment that admits it."""

    end_row: int
    """The number of input rows that the run had at that time."""
    sample: float
    cut: str | None = None
    """The priority, in hex, of the first row that did not fit the token budget."""


class Draw(Manifest):
    """The result of the draw stage for one instalment."""

    group_starts: list[int]
    """The number of each file group's first row, counted over the whole corpus, and then the number of all rows."""
    first_row: int
    """The rows before this one were all taken in before the run began to deduplicate."""
    rules: list[Rule]
    """The rules of the instalments since then, ending with its own."""
    steps: dict[str, Amount]
    """What is left of the whole input after each of STEPS, earlier instalments included."""


def skipped_rows(steps: dict[str, Amount]) -> dict[str, int]:
    """Return the numbers of skipped rows by reason."""
    rows = [amount.rows for amount in steps.values()]
    skipped = zip(SKIP_REASONS.values(), rows, rows[1:], strict=False)
    return {reason: before - after for reason, before, after in skipped if before > after}
