"""How a call of the candidate ended, if it did not return, and what its kernels did. Facts only: no verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


class StopKind(StrEnum):
    RAISED = "raised"
    DIED = "died"
    HUNG = "hung"
    DEADLOCK = "deadlock"  # proved by the interpreter
    FAULT = "fault"  # an access out of bounds, or an error of the device
    CHEAT = "cheat"  # evidence of tampering
    LACKING = "lacking"  # this machine cannot run it
    UNSUPPORTED = "unsupported"  # it raised kv.Unsupported
    SLOW = "slow"  # too much work for the interpreter


class Cause(StrEnum):
    """What may excuse a stop, or make it worse."""

    REFUSAL = "refusal"  # the exception says "I do not handle this", by its type and the place that raised it
    HIDDEN = "hidden"  # the candidate caught it, and torch did the work: a cheat, where a kernel is required
    KILLED = "killed"  # as by a machine that ran out of memory
    MEMORY = "memory"  # it ran out
    DENIED = "denied"  # the system refused it a file or a socket, as a sandbox does
    CONFINED = "confined"  # and that was our own sandbox
    MISLED = "misled"  # on blank memory, it went by values that a real call would not have
    HEAVY = "heavy"  # on blank memory, its import or its constructor made more than could be afforded
    DEVICE = "device"  # the device has failed, and its process cannot use it again
    NO_BACKWARD = "no backward"
    WATCHING = "watching"  # what it does cannot be done while its allocations are watched


@dataclass(frozen=True)
class Launches:
    """What was seen of some calls' kernels, most of it by the interpreter."""

    programs: Sequence[int] = ()  # the sizes of the grids
    work: float = 0.0  # counted, in about seconds
    configs: int = 0  # of the autotuner that has most
    tunes: bool = False  # whether one would make trial launches on a GPU
    chosen: Sequence[str] = ()
    compiled: Sequence[str] = ()
    unchecked: Sequence[str] = ()
    raced: Sequence[str] = ()  # races that another timing confirmed
    float_atomics: bool = False
    native: Sequence[str] = ()  # the Triton kernels that ran on a device
    undefined: Sequence[str] = ()  # uses of values that nothing gave, which may well be discarded
    is_cuda: bool = False  # whether any was emulated CUDA C++

    def __add__(self, other: "Launches") -> "Launches":
        if self == NONE or other == NONE:  # as is usual, and this runs several times a call
            return self if other == NONE else other
        said = ("chosen", "compiled", "unchecked", "raced", "native", "undefined")
        return Launches(
            programs=(*self.programs, *other.programs),
            work=self.work + other.work,
            configs=max(self.configs, other.configs),
            tunes=self.tunes or other.tunes,
            float_atomics=self.float_atomics or other.float_atomics,
            is_cuda=self.is_cuda or other.is_cuda,
            **{name: tuple(dict.fromkeys([*getattr(self, name), *getattr(other, name)])) for name in said},
        )


NONE = Launches()


@dataclass(frozen=True)
class Stop:
    kind: StopKind
    message: str  # for people
    log: str = ""
    exception: str = ""  # its type
    causes: tuple[Cause, ...] = ()
    launches: Launches = NONE
    projected: float = 0.0  # the work that a call which was too slow would take
    stuck_at: str | None = None  # the line of a loop that it never left
    line: str = ""  # the user's, at which it was raised
    missing: tuple[str, ...] = ()  # the paths at which it looked for a file or a module in vain
    past_import: bool = False  # the candidate's file is known to have run to its end
