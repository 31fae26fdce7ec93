"""What a verb's exception comes to."""

import errno

import torch

from kernvet.backends import standin
from kernvet.backends.devices import Device
from kernvet.core import aborts
from kernvet.core.result import UNSUPPORTED, Unsupported
from kernvet.core.stop import Cause, Launches, Stop, StopKind
from kernvet.problems.text import Unreadable
from kernvet.process import blame

STOPS = {
    "NotEmulated": StopKind.LACKING,
    "OutOfBounds": StopKind.FAULT,
    "Race": StopKind.FAULT,
    "Violated": StopKind.FAULT,
    "Deadlock": StopKind.DEADLOCK,
}
# torch raises a plain RuntimeError for these, so only its words tell them apart.
TORCHS_WORDS = {
    Cause.MEMORY: ("out of memory", "allocate memory", "not enough memory", "bad_alloc"),
    Cause.NO_BACKWARD: ("no autograd formula was registered",),
    # A guarded storage cannot grow, and ops such as flex_attention and cond do not run under a dispatch mode.
    Cause.WATCHING: ("resiz", "HigherOrderOperator"),
}
DEEPEST = 8  # exceptions that wrap one another, as Triton's and the compiler's do


class Cheated(Exception):
    """The message is the evidence."""


class Unfinished(Exception):
    """A kernel of the user's own returned before its outputs were written."""


def describe(error: BaseException, path: str, device: Device, launches: Launches) -> Stop:
    if isinstance(error, aborts.OverBudget):
        return Stop(StopKind.SLOW, str(error), projected=error.projected, stuck_at=error.stuck_at)
    if isinstance(error, aborts.Abort):
        return Stop(STOPS[type(error).__name__], str(error), launches=launches)
    if isinstance(error, Cheated | Unfinished):
        return Stop(StopKind.CHEAT if isinstance(error, Cheated) else StopKind.FAULT, str(error))
    if isinstance(error, Unsupported):
        message = f"the kernel does not support this: {error}".removesuffix(": ")
        return Stop(StopKind.LACKING, message, exception=UNSUPPORTED)
    if isinstance(error, Unreadable):
        return Stop(StopKind.RAISED, str(error))
    # After a device's assertion, cuBLAS says that it could not allocate.
    if not (failed := device.has_failed()) and (reason := standin.lacks(error)):
        return Stop(StopKind.LACKING, reason, causes=tuple(_causes(error)))
    kind, log = StopKind.FAULT if failed else StopKind.RAISED, blame.trace(error, path)
    return Stop(
        kind, f"raised {blame.summary(error, path)}", log, type(error).__name__, tuple(_causes(error)), launches
    )


def _causes(error: BaseException | None, depth: int = 0) -> list[Cause]:
    if error is None or depth > DEEPEST:
        return []
    text = " ".join(part for part in error.args if isinstance(part, str))
    found = [cause for cause, phrases in TORCHS_WORDS.items() if any(phrase in text for phrase in phrases)]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or _is_refused_memory(error):
        found.append(Cause.MEMORY)
    if isinstance(error, NotImplementedError):
        found.append(Cause.NO_BACKWARD)
    return found + _causes(error.__cause__, depth + 1)


def _is_refused_memory(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno == errno.ENOMEM
