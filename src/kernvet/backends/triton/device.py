"""The registers of the emulated device. Only one program runs at a time, so there is one set."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import triton

Index = tuple[int, int, int]

HELPERS = "__kernvet__"  # the one name that rewriting adds to a kernel, as a closure variable
_TRITON_FOLDER = str(Path(triton.__file__).parent)


@dataclass(eq=False)
class Program:
    index: Index = (0, 0, 0)
    trail: int = 0  # a running sum of hashes of the addresses that it has read
    away: int = 0  # ticks that passed while it was suspended


@dataclass
class Device:
    ticks: int = 0  # work counted in this launch
    tf32: bool = False
    float_atomics: bool = False
    grid: Index = (1, 1, 1)
    program: Program = field(default_factory=Program)
    writes: int = 0  # grows whenever memory may have changed
    loops: list[Any] = field(default_factory=list)  # the `while` loops that unfinished programs are inside
    budget: Any = None
    scheduler: Any = None
    watch: Any = None  # told of every access, while races are looked for


device = Device()


def source_line() -> str:
    """The "file:line" that the running program has reached in the user's own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if HELPERS in code.co_freevars and not code.co_filename.startswith(_TRITON_FOLDER):
            return f"{code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return "an unknown line"
