"""The lines that reports are made of. A candidate's words stay text, in a file as in a terminal."""

import json
import re
from collections.abc import Iterable, Sequence

from rich.text import Text

from kernvet.core.result import Result

COLOURS = re.compile(r"\x1b\[[0-9;]*[mK]")
# What XML and UTF-8 cannot hold, and what ends a line, moves a cursor or reorders text.
UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Escape sequences, and the characters that move a cursor or reorder text: a candidate's output must stay text.
CONTROLS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Line = tuple[tuple[str, str], ...]  # pieces of text, each with its style. Far cheaper to make than a Text


def line(result: Result) -> str:
    """As --json prints it."""
    return json.dumps(result.to_json(), allow_nan=False)


def visible(text: str) -> str:
    """On one line. Controls are spelled and not dropped, so that two names stay two."""
    if text.isprintable():
        return text
    spaced = COLOURS.sub("", text).replace("\r\n", " ").replace("\n", " ").replace("\t", " ")
    return UNSEEN.sub(lambda found: ascii(found[0])[1:-1], spaced)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def plain(text: str, style: str = "") -> Text:
    return Text(CONTROLS.sub("", text.replace("\n", " ")), style)


def paragraphs(blocks: Iterable[Sequence[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def labelled(name: str, value: str, style: str = "") -> Line:
    return (f"  {name:<8} ", "dim"), (value, style)


def field(name: str, value: str, style: str = "") -> Text:
    return styled(labelled(name, value, style))


def styled(line: Line) -> Text:
    """For a terminal."""
    return Text.assemble(*(plain(*piece) for piece in line))


def bare(line: Line) -> str:
    """For a file."""
    return visible("".join([text for text, _ in line]))
