"""Draws where in an output the wrong elements are."""

from rich.text import Text

from kernvet.results import Mismatch

INDENT = "    "
MARKS = ".++++xxxx#"  # by digit. ASCII, so that a log and a terminal without UTF-8 show the same
KEY = {".": "none wrong", "+": "up to half", "x": "most", "#": "all"}
EVEN = 2  # digits: a map with errors everywhere, and no more contrast than this, shows only scatter


def draw(mismatch: Mismatch) -> list[Text]:
    """The map's rows and a legend; nothing if the map would say nothing."""
    digits = {int(digit) for row in mismatch.map for digit in row}
    if len(digits) < 2 or (min(digits) > 0 and max(digits) - min(digits) <= EVEN):
        return []
    rows = ["".join(MARKS[int(digit)] for digit in row) for row in mismatch.map]
    key = "  ".join(f"{mark} {meaning}" for mark, meaning in KEY.items() if any(mark in row for row in rows))
    drawn = [Text.assemble(INDENT, *((mark, "dim" if mark == "." else "red") for mark in row)) for row in rows]
    return [*drawn, Text(INDENT + mismatch.map_axes, "dim"), Text(INDENT + key, "dim")]
