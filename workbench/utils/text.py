"""Lists, counts and users' text inside sentences."""

from collections.abc import Iterable


def format_list(items: Iterable[object], conjunction: str = "and", max_count: int | None = None) -> str:
    """Return `a, b and c`. More than `max_count` items are shortened to `a, b and 3 more`."""
    words = list(map(str, items))
    if max_count is not None and len(words) > max_count:
        words[max_count - 1 :] = [f"{len(words) - max_count + 1:,} more"]
    return f"{', '.join(words[:-1])} {conjunction} {words[-1]}" if len(words) > 1 else "".join(words)


def format_count(count: float, noun: str, plural: str | None = None) -> str:
    """Return `1 row` or `1,200 rows`."""
    return f"{count:,.0f} {noun if count == 1 else plural or noun + 's'}"
