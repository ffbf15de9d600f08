"""The draw stage, which takes the sample and applies the token budget, in a few passes over the keys."""

import logging
import math
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

import numpy as np

from kletter_hpc.common.errors import PermanentError
from kletter_hpc.inputs.criteria import refuse_unfit_fields
from kletter_hpc.stages.instalments import Choice
from kletter_hpc.stages.prepare.chosen import admitted, candidates, priorities, read_draw
from kletter_hpc.stages.prepare.keys import BLOCK, Keys
from kletter_hpc.stages.prepare.records import STEPS, Amount, Draw, Rule, Scan
from kletter_hpc.stages.prepare.stages import DRAW, SCAN, scan_tasks
from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store.attempts import Attempt
from kletter_hpc.store.commit import commit

log = logging.getLogger(__name__)

Passes = Callable[[], Iterator[Keys]]
"""A function that begins a new pass over some keys."""


def draw(run: RunFolder, attempt: Attempt) -> None:
    """Commit the rule by which an instalment chooses its rows, with the rows that are left after each step."""
    key, instalments = DRAW.label(run, attempt.task), run.settings.instalments
    *earlier, instalment = instalments[: [each.key for each in instalments].index(key) + 1]
    choice = instalment.choice
    assert choice
    scans = [Scan.read(SCAN.manifest_path(run, task)) for task in scan_tasks(run, instalment)]
    for name, use in refuse_unfit_fields(scan.field_uses for scan in scans).items():
        if use.absent or use.wrong:
            log.warning("%s: %s rows have no usable value in this field", name, f"{use.absent + use.wrong:,}")
    if earlier:
        refuse_unfit_fields((scan.field_uses for scan in scans[earlier[-1].end_group :]), "row of the new files")
    starts = list(accumulate((scan.input.rows for scan in scans), initial=0))
    # Instalments from before the run began to deduplicate have taken all their rows, copies included.
    alike = [each for each in earlier if each.choice and each.choice.deduplicate == choice.deduplicate]
    taken_whole = max((each.end_group for each in earlier if each not in alike), default=0)
    rules = [*read_draw(run, alike[-1]).rules] if alike else []

    def keys() -> Iterator[Keys]:
        for block in candidates(run, instalment, starts, starts[taken_whole], starts[-1]):
            attempt.check_stop()
            yield block

    rules.append(_next_rule(keys, rules, choice, starts[-1]))
    steps = {step: Amount() for step in STEPS}
    for number, scan in enumerate(scans):
        steps["input"].add(scan.input.rows, scan.input.characters)
        for step in STEPS[1:] if number < taken_whole else ["where"]:
            steps[step].add(scan.matching.rows, scan.matching.characters)
    for block in keys():
        sampled = admitted(block, [Rule(end_row=starts[-1], sample=choice.sample)])
        for step, left in zip(STEPS[2:], (block, block[sampled], block[admitted(block, rules)]), strict=True):
            steps[step].add(len(left), int(left["characters"].sum()))
    refuse_empty(steps)
    commit(
        attempt, Draw(attempt=attempt.id, group_starts=starts, first_row=starts[taken_whole], rules=rules, steps=steps)
    )


def refuse_empty(steps: dict[str, Amount]) -> None:
    """Raise an error that names the key which has left nothing to translate, if one has."""
    for before, step in pairwise(STEPS):
        if steps[before].characters and not steps[step].characters:
            raise PermanentError(f"input.{step} leaves none of {steps[before].rows:,} rows to translate; loosen it")


def _next_rule(keys: Passes, earlier: list[Rule], choice: Choice, rows: int) -> Rule:
    """Return the rule that admits the sample or, with a token budget, as much of it as earlier rules leave room for."""
    rule = Rule(end_row=rows, sample=choice.sample)
    if choice.max_tokens is None:
        return rule
    spent = sum(int(block["tokens"][admitted(block, earlier)].sum()) for block in keys()) if earlier else 0

    def waiting() -> Iterator[Keys]:
        return (block[admitted(block, [rule]) & ~admitted(block, earlier)] for block in keys())

    cut = first_beyond(waiting, rows, choice.max_tokens - spent)
    return rule.model_copy(update={"cut": None if cut is None else cut.hex()})


def first_beyond(keys: Passes, most_rows: int, budget: int) -> bytes | None:
    """Return the priority of the first row that no longer fits the budget, or None if all do.

    Each round cuts a range of priorities at a sample of its rows, and goes on in the piece where the budget runs out.
    """
    low, high, rows = np.bytes_(b""), np.bytes_(b"\xff" * 25), most_rows

    def in_range() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for block in keys():
            order = priorities(block)
            within = (low <= order) & (order < high)
            yield order[within], block["tokens"][within]

    while True:
        stride = math.ceil(rows / BLOCK)
        pivots = np.sort(np.concatenate([np.zeros(0, "S24"), *(order[::stride].copy() for order, _ in in_range())]))
        tokens, counts = np.zeros((2, len(pivots) + 1), np.int64)
        for order, sizes in in_range():
            pieces = np.searchsorted(pivots, order, "right")
            np.add.at(tokens, pieces, sizes)
            np.add.at(counts, pieces, 1)
        piece = int(np.searchsorted(tokens.cumsum(), budget, "right"))
        if piece > len(pivots):
            return None
        low, high = pivots[piece - 1] if piece else low, pivots[piece] if piece < len(pivots) else high
        if stride == 1:
            return bytes(low)
        budget, rows = budget - int(tokens[:piece].sum()), int(counts[piece])
