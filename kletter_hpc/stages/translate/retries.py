"""What to change after a failed try."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class RetrySettings:
    cap_factor: int = 1
    warm: bool = False
    """Sample at the retry temperature."""
    context: bool = True
    masked: bool = False
    """Show the model placeholders for inline code, URLs and maths."""
    pieces: int = 1
    """Translate the chunk in about this many smaller ones."""


def next_retry(retry: RetrySettings, fault: str, repeated: bool) -> RetrySettings:
    """The mildest change that suits the fault; a stronger one if it is `repeated`."""
    smaller = replace(retry, pieces=retry.pieces * 3)
    match fault:
        case "request_failed" | "aborted" if not repeated:
            return retry  # most likely nothing to do with the text, whose translation should not depend on it
        case "request_refused" | "request_failed" | "aborted":
            return replace(smaller, cap_factor=1)
        case "cut_off" if not repeated:
            return replace(retry, cap_factor=retry.cap_factor * 2)
        case "lost_protected" | "lost_url" if not retry.masked:
            return replace(retry, masked=True)
        case "context_repeated" if retry.context:
            return replace(retry, context=False)
        case "loop" if not repeated:
            return replace(retry, warm=True, cap_factor=1)
        case "cut_off" | "omission" | "lost_protected" | "lost_url" | "lost_markup":
            return replace(smaller, warm=True)
        case _:
            return replace(smaller if repeated else retry, warm=True, context=False)
