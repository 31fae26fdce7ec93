"""Counts and lists, as every message spells them."""

from collections.abc import Mapping, Sequence

LISTED = 3  # names of a longer list, which keep a message to about a line; the rest are counted
MOST_NAMED = 24  # where the names are all that the message has to tell


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str], most: int = LISTED, between: str = ", ") -> str:
    return between.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def spell_cuts(cuts: Mapping[str, Mapping[str, int]]) -> str:
    return ", ".join(f"{name} {size['given']} to {size['used']}" for name, size in cuts.items())
