"""Keeping the dataset card up to date without losing what the user has written into it."""

import re
from difflib import SequenceMatcher

from kletter_hpc.stages.run import RunFolder
from kletter_hpc.store import files

CARD = "splits/README.md"
_AS_WRITTEN = "report/card.md"
# These patterns match the list of configs in the header, and the table of splits.
_SPLIT_PARTS = (r"^configs:.*\n(?:[ -] .*\n)*", r"^\| Split \|.*\n(?:\|.*\n)*")


def write_card(run: RunFolder, new: str) -> None:
    """Write the dataset card, and keep the edits that the user has made to an earlier one."""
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
    old, user_lines, new_lines = (text.splitlines(keepends=True) for text in (before, edited, new))
    blocks = SequenceMatcher(None, old, user_lines, autojunk=False).get_matching_blocks()
    kept_at = {block.a + i: block.b + i for block in blocks for i in range(block.size)}
    for tag, start, end, new_start, new_end in reversed(
        SequenceMatcher(None, old, new_lines, autojunk=False).get_opcodes()
    ):
        if tag == "equal":
            continue
        if end - start == new_end - new_start:  # These lines pair up, so each is decided by itself.
            for number in kept_at.keys() & range(start, end):
                user_lines[kept_at[number]] = new_lines[new_start + number - start]
        elif start == end and start - 1 in kept_at:
            user_lines[kept_at[start - 1] + 1 : kept_at[start - 1] + 1] = new_lines[new_start:new_end]
        elif places := [kept_at[number] for number in range(start, end) if number in kept_at]:
            between = [user_lines[place] for place in range(places[0], places[-1]) if place not in places]
            user_lines[places[0] : places[-1] + 1] = [*new_lines[new_start:new_end], *between]
    return "".join(user_lines)


def _with_splits(edited: str, new: str) -> str:
    """Replace only the parts that list the splits. This serves when the card's unedited version is lost."""
    for pattern in _SPLIT_PARTS:
        if (old := re.search(pattern, edited, re.MULTILINE)) and (part := re.search(pattern, new, re.MULTILINE)):
            edited = edited[: old.start()] + part[0] + edited[old.end() :]
    return edited
