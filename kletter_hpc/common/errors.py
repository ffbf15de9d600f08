"""Errors that users see as a message, without a traceback."""

from pathlib import Path


class KletterError(Exception):
    """Something the user can put right. The message names the cause and the remedy."""


class Interrupted(KletterError):
    """A task was told to stop. Its finished work is saved."""


class PermanentError(KletterError):
    """Another attempt would fail in the same way, so none is made until the user asks for it."""


class MissingFile(KletterError):
    """A committed file has disappeared, as after a scratch purge. The runner tries to rebuild it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)

    def __str__(self) -> str:
        return f"{self.args[0]} is missing. `kletter verify --repair` rebuilds it, or says why it cannot"


def damaged(path: Path) -> KletterError:
    return KletterError(f"{path} is damaged. `kletter verify --repair` sets it aside, so that it is made again")


def explain(error: BaseException) -> str:
    """Return the message that a user should see for this error."""
    if isinstance(error, KletterError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        return f"{error.strerror}{where}. Put that right and run again; finished work is kept"
    return f"{type(error).__name__}: {error}"
