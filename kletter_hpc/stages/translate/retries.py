"""Choosing what to change when a passage is asked for again."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class RetrySettings:
    """The ways in which a try differs from the first try at a chunk."""

    cap_factor: int = 1
    """The factor by which the limit on output tokens is raised."""
    warm: bool = False
    """Whether to sample at the retry temperature."""
    context: bool = True
    masked: bool = False
    """Whether the model sees placeholders in place of protected text, such as inline code, URLs and maths."""
    split: bool = False
    """Whether the passage is first cut into about three."""


def next_retry(retry: RetrySettings, fault: str, *, repeated: bool, narrowed: bool) -> RetrySettings:
    """Return the settings with the mildest change that suits the fault, or a stronger one if it is `repeated`.

    A passage is `narrowed` if it is a small part of what was asked for before, which is change enough for most faults.
    """
    smaller = replace(retry, split=True)
    match fault:
        case "request_failed" | "aborted" if not repeated:
            return retry  # The text is probably not the cause, so its translation should not change.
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
        case _ if narrowed:
            return retry
        case "cut_off" | "omission" | "lost_protected" | "lost_url" | "lost_markup":
            return replace(smaller, warm=True)
        case _:
            return replace(smaller if repeated else retry, warm=True, context=False)
