"""What a verb's exception comes to."""

import errno

import torch

from kernvet.problems.source import Unreadable
from kernvet.results import UNSUPPORTED, Unsupported
from kernvet.runtime import blame, standin, stops
from kernvet.runtime.channel import Message
from kernvet.runtime.devices import Device
from kernvet.worker.client import Cause, Trouble

STOPS = {
    "NotEmulated": Trouble.LACKING,
    "OutOfBounds": Trouble.FAULT,
    "Race": Trouble.FAULT,
    "Violated": Trouble.FAULT,
    "Deadlock": Trouble.DEADLOCK,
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


def describe(error: BaseException, path: str, device: Device, launches: Message) -> Message:
    if isinstance(error, stops.OverBudget):
        return {"kind": Trouble.SLOW, "message": str(error), "projected": error.projected, "stuck_at": error.stuck_at}
    if isinstance(error, stops.Stop):
        return {"kind": STOPS[type(error).__name__], "message": str(error)} | launches
    if isinstance(error, Cheated | Unfinished):
        return {"kind": Trouble.CHEAT if isinstance(error, Cheated) else Trouble.FAULT, "message": str(error)}
    if isinstance(error, Unsupported):
        return {
            "kind": Trouble.LACKING,
            "message": f"the kernel does not support this: {error}".removesuffix(": "),
            "type": UNSUPPORTED,
        }
    if isinstance(error, Unreadable):
        return {"kind": Trouble.RAISED, "message": str(error)}
    # After a device's assertion, cuBLAS says that it could not allocate.
    if not (failed := device.has_failed()) and (reason := standin.lacks(error)):
        return {"kind": Trouble.LACKING, "message": reason, "causes": _causes(error)}
    return {
        "kind": Trouble.FAULT if failed else Trouble.RAISED,
        "message": f"raised {blame.summary(error, path)}",
        "type": type(error).__name__,
        "log": blame.trace(error, path),
        "causes": _causes(error),
    } | launches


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
