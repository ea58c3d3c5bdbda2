"""Counts and lists in words."""

from collections.abc import Iterable


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listing(items: Iterable[str], most: int = 8, last: str = "and") -> str:
    items = list(items)
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most} more"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def states(numbers: Iterable[int]) -> str:
    """Such as "states 1 and 3"; empty for none."""
    names = list(map(str, numbers))
    return f"{'state' if len(names) == 1 else 'states'} {listing(names, 12)}" if names else ""
