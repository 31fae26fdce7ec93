"""The registers of the emulated device. One program runs at a time, or one batch in step, so there is one set."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import triton

Index = tuple[int, int, int]

HELPERS = "__kernvet__"  # the one name that rewriting adds to a kernel, as a closure variable
TRITON_FOLDER = str(Path(triton.__file__).parent)


class Handover(BaseException):
    """A batch has met something that only programs run one at a time can settle."""


class Divergence(Handover):
    """The programs of a batch go different ways: those with equal `choices` stay together."""

    def __init__(self, choices: np.ndarray) -> None:
        self.choices = choices


class TooWide(Handover):
    """A batch has too many programs for each to hold a block of `lanes`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes


@dataclass(eq=False)
class Program:
    index: Index = (0, 0, 0)
    trail: int = 0  # a running sum of hashes of the addresses that it has read
    away: int = 0  # ticks that passed while it was suspended
    false_hint: str | None = None  # the first that it has given the compiler


@dataclass(slots=True)
class Device:
    ticks: int = 0  # work counted in this launch; in a batch, the most that one of its programs can have done
    tf32: bool = False
    float_atomics: bool = False
    grid: Index = (1, 1, 1)
    program: Program = field(default_factory=Program)
    batch: Any = None  # the programs that run in step
    room: int = sys.maxsize  # the largest block that each of them may hold
    writes: int = 0  # grows whenever memory may have changed
    loops: list[Any] = field(default_factory=list)  # the `while` loops that unfinished programs are inside
    compiled: Any = None  # what can be learnt of the launch's compiled form
    budget: Any = None
    scheduler: Any = None
    watch: Any = None  # told of every access, while races are looked for or a launch is sampled
    warps: Any = None  # told of every access, loop and barrier, while races between warps are looked for
    stored: Any = None  # counts a program's stores in bytes, by buffer, for as long as all programs must make the same


device = Device()


def alone() -> None:
    """What follows is only known for one program at a time."""
    if device.batch is not None:
        raise Handover


def make_room(lanes: int) -> None:
    if lanes > device.room:
        raise TooWide(lanes)


def agreed(choices: np.ndarray) -> Any:
    """The one value, of one for each program, on which control flow depends."""
    if choices.size > 1:
        device.stored = None
    if choices.size > 1 and np.count_nonzero(choices != choices.item(0)):
        raise Divergence(choices.reshape(-1))
    return choices.item(0)


def source_line() -> str:
    """The "file:line" that the running program has reached in the user's own code."""
    return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in _users_frames()), "an unknown line")


def source_spans() -> Iterator[frozenset[str]]:
    """All the lines of the expression that it has reached, and then those of each call that led there."""
    for frame in _users_frames():
        first, last, *_ = next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
        yield frozenset(f"{frame.f_code.co_filename}:{line}" for line in range(first or 0, (last or 0) + 1))


def _users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if HELPERS in frame.f_code.co_freevars and not frame.f_code.co_filename.startswith(TRITON_FOLDER):
            yield frame
        frame = frame.f_back
