"""Keeping the dataset card up to date without losing what the user has written into it."""

import re
from difflib import SequenceMatcher

from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files

CARD = "splits/README.md"
_AS_WRITTEN = "report/card.md"
# The list of configs in the header, and the table of splits.
_SPLIT_PARTS = (r"^configs:.*\n(?:[ -] .*\n)*", r"^\| Split \|.*\n(?:\|.*\n)*")


def write_card(run: RunFolder, new: str) -> None:
    card, as_written = run.path / CARD, run.path / _AS_WRITTEN
    text = new
    if card.exists():
        edited = card.read_text("utf-8-sig", "surrogateescape")
        text = _merged(as_written.read_text("utf-8"), edited, new) if as_written.exists() else _with_splits(edited, new)
    files.replace(card, text.encode("utf-8", "surrogateescape"))
    files.replace(as_written, new.encode())


def withdraw_card(run: RunFolder) -> None:
    """Remove a card that describes no file any more, unless the user has edited it."""
    card, as_written = run.path / CARD, run.path / _AS_WRITTEN
    is_unedited = card.exists() and as_written.exists() and card.read_bytes() == as_written.read_bytes()
    if is_unedited and not any(run.path.glob("splits/*/*/*")):
        card.unlink(missing_ok=True)


def _merged(before: str, edited: str, new: str) -> str:
    """Apply the changes from `before` to `new` to the user's text, except to lines that the user has changed."""
    old, users, lines = (text.splitlines(keepends=True) for text in (before, edited, new))
    blocks = SequenceMatcher(None, old, users, autojunk=False).get_matching_blocks()
    kept_at = {block.a + i: block.b + i for block in blocks for i in range(block.size)}
    for tag, start, end, new_start, new_end in reversed(
        SequenceMatcher(None, old, lines, autojunk=False).get_opcodes()
    ):
        if tag == "equal":
            continue
        if end - start == new_end - new_start:  # These lines pair up, so each is decided by itself.
            for number in kept_at.keys() & range(start, end):
                users[kept_at[number]] = lines[new_start + number - start]
        elif start == end and start - 1 in kept_at:
            users[kept_at[start - 1] + 1 : kept_at[start - 1] + 1] = lines[new_start:new_end]
        elif places := [kept_at[number] for number in range(start, end) if number in kept_at]:
            between = [users[place] for place in range(places[0], places[-1]) if place not in places]
            users[places[0] : places[-1] + 1] = [*lines[new_start:new_end], *between]
    return "".join(users)


def _with_splits(edited: str, new: str) -> str:
    """Renew just the parts that list the splits, in a card of which it is not known how it was written."""
    for pattern in _SPLIT_PARTS:
        if (old := re.search(pattern, edited, re.MULTILINE)) and (part := re.search(pattern, new, re.MULTILINE)):
            edited = edited[: old.start()] + part[0] + edited[old.end() :]
    return edited
