"""Keeps a candidate's words text, in a file as in a terminal."""

import json
import re

from kernvet.core.result import Result

COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
# What XML and UTF-8 cannot hold, and what ends a line, moves a cursor or reorders text.
UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


# One result a line.


def line(result: Result) -> str:
    return json.dumps(result.to_json(), allow_nan=False)


def visible(text: str) -> str:
    """On one line. Controls are spelled and not dropped, so that two names stay two."""
    if text.isprintable():
        return text
    spaced = COLOURS.sub("", text).replace("\r\n", " ").replace("\n", " ").replace("\t", " ")
    return UNSEEN.sub(lambda found: ascii(found[0])[1:-1], spaced)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."
