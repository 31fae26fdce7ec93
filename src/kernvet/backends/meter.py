"""What the launches of one call did, what they may cost, and what is asked of them."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from kernvet.core.stop import NONE, Launches

TICKS_PER_UNIT = 1e9

# What the steps of a Triton kernel cost. The CUDA runtime counts its own.
LAUNCH = 250_000  # binding and converting the arguments
PROGRAM = 5_000
ITERATION = 4_000  # of any loop
SWITCH = 60_000  # suspending a program and waking another
QUICK_OP = 9_000  # an operation that goes straight to numpy
CHECKED_OP = 30_000  # an operation that goes through Triton's type checks
ACCESS = 30_000  # a load, store or atomic, with its bounds check
DOT = 100_000

ELEMENT = 1  # of an operation's result
ACCESSED_ELEMENT = 8
ATOMIC_ELEMENT = 40
CONVERTED_ELEMENT = 8  # to or from a format that numpy lacks
SPECIAL_ELEMENT = 10  # of a libdevice function
PRODUCTS_PER_TICK = 10  # of a tl.dot
VARIANT_WORK = 0.25  # of compiling one variant of a kernel for a device, in about seconds
OnLaunch = Callable[[], AbstractContextManager[Any]]


@dataclass
class Meter:
    limit: float | None = None
    on_launch: OnLaunch = nullcontext
    config: int | None = None  # each autotuner makes trial launches, and then runs this one of its ranking
    compile_first: bool = False  # a kernel that the real compiler's front end rejects raises KernelCompileError
    target: str | None = None  # so does one that cannot be built for this GPU, or does not fit it
    unlucky: bool = False  # a launch that has a race leaves another timing's result, so that the outputs can be judged
    race: int = 0  # which of each launch's races that is
    hasty: bool = False  # an autotuner on a device times nothing
    batched: bool = True  # whether programs may run in step, which changes nothing but the time taken
    launches: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)  # kernel name, grid
    work: float = 0.0  # counted, in units of about a second
    float_atomics: bool = False  # whether any were made: on a GPU their order, and so their rounding, varies
    tf32: bool = False  # whether a float32 tl.dot ran at TF32
    halved: bool = False  # whether an interpreted kernel rounded a value to 16 bits or fewer
    random: bool = False  # whether a kernel called one of Triton's random generators
    configs: int = 0  # the most distinct configurations, after pruning, of any autotuner launched
    tunes: bool = False  # whether any has several before pruning, however alike: a GPU then makes trial launches
    chosen: list[str] = field(default_factory=list)  # each autotuned kernel, and the configuration that ran
    compiled: list[str] = field(default_factory=list)  # each kernel variant that the real compiler accepted
    unchecked: list[str] = field(default_factory=list)  # what we could not compile or track, and why
    raced: list[str] = field(default_factory=list)  # the races that an `unlucky` meter let happen
    native: list[str] = field(default_factory=list)  # the kernels that ran on a device
    undefined: list[str] = field(default_factory=list)  # where a CUDA kernel used a value that nothing gave
    is_cuda: bool = False  # whether any launch was CUDA C++
    opinions: list[Any] = field(default_factory=list)  # those behind `compiled`
    replayed: float = 0.0  # work spent on confirming races, which has a limit of its own
    rehearsed: float = 0.0  # likewise, on looking for races between warps
    compile_seconds: float = field(default=0.0, compare=False)

    def summary(self) -> Launches:
        """The fields that share a name with a Launches' are its."""
        shared = {name: getattr(self, name) for name in vars(NONE) if name != "programs"}
        return Launches(sorted({math.prod(grid) for _, grid in self.launches}), **shared)


_open: list[Meter] = []


@contextmanager
def metered(limit: float | None, on_launch: OnLaunch = nullcontext, **asked: Any) -> Iterator[Meter]:
    """Count the launches made inside, run each under `on_launch()`, and raise OverBudget past `limit`.

    `asked` are the other fields of an Emulation.
    """
    _open.append(Meter(limit, on_launch, **asked))
    try:
        yield _open[-1]
    finally:
        _open.pop()


def current() -> Meter:
    """The innermost open meter, or one that nobody reads."""
    return _open[-1] if _open else Meter()


def note(lines: list[str], line: str) -> None:
    """Add to one of a meter's lists, which say each thing once."""
    if line not in lines:
        lines.append(line)
