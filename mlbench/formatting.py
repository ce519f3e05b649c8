"""Counts and lists in messages."""

from collections.abc import Iterable


def format_count(count: int, noun: str) -> str:
    """Format `count` with a regular `noun`: "1 trial", "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[object], max_items: int | None = None, last_separator: str = " and ") -> str:
    """Join `items` as "a, b and c". Beyond `max_items`, the last entry counts the rest: "a, b and 5 more"."""
    words = [str(item) for item in items]
    if max_items is not None and len(words) > max_items:
        return f"{', '.join(words[: max_items - 1])} and {len(words) - max_items + 1:,} more"
    return f"{', '.join(words[:-1])}{last_separator}{words[-1]}" if len(words) > 1 else "".join(words)
