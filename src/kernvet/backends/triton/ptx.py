"""PTX as text: the statements of inline assembly, and the memory instructions of a compiled kernel."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|[^,\s][^,]*")
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*)"', re.MULTILINE)
_INLINE = re.compile(r"// begin inline asm.*?// end inline asm", re.DOTALL)  # LLVM may count its lines as the source's
_EVENT = re.compile(
    r"\.loc\s+(?P<file>\d+)\s+(?P<line>\d+)"
    r"|\b(?P<kind>ld|st)\.(?:\w+\.)*?global\S*?(?:\.v(?P<lanes>\d))?\.[a-z](?P<bits>\d+)\s"
    r"|\bcp\.async\.c[ag]\.shared\S*\s[^;]*?\]\s*,\s*(?P<bytes>\d\w*)"
)


class Statement(NamedTuple):
    opcode: str
    operands: list[str | list[str]]  # a list is a vector, such as `{low, high}`


def statements(text: str) -> Iterator[Statement]:
    """Without declarations and the braces of scopes."""
    for part in _COMMENT.sub("", text).split(";"):
        opcode, *rest = part.lstrip("{} \t\n").split(maxsplit=1) or [".reg"]
        if opcode != ".reg":
            found = [operand.strip() for operand in _OPERAND.findall("".join(rest))]
            yield Statement(opcode, [re.findall(r"[^{},\s]+", x) if x.startswith("{") else x for x in found])


def access_widths(text: str) -> dict[str, int]:
    """The fewest bytes that one instruction moves, by "load file:line" or "store file:line", without the folder."""
    files = {number: Path(path).name for number, path in _FILE.findall(text)}
    if not files:
        raise ValueError("the compiled kernel has no line numbers")
    widths: dict[str, int] = {}
    place = ""
    for event in _EVENT.finditer(_INLINE.sub(lambda found: found[0].replace(".loc", ""), text)):
        if event["file"]:
            place = f"{files[event['file']]}:{event['line']}"
            continue
        width = int(event["bytes"], 0) if event["bytes"] else int(event["lanes"] or 1) * int(event["bits"]) // 8
        key = f"{'store' if event['kind'] == 'st' else 'load'} {place}"
        widths[key] = min(width, widths.get(key, width))
    return widths
