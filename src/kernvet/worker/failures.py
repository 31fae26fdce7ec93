"""What a verb's exception comes to."""

from dataclasses import replace

from kernvet.backends import backend, errors, origins
from kernvet.backends.attempts import Hidden
from kernvet.backends.devices import Device
from kernvet.core import aborts
from kernvet.core.result import Unsupported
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


class Cheated(Exception):
    """The message is the evidence."""


class Unfinished(Exception):
    """A kernel of the user's own returned before its outputs were written."""


def describe(error: BaseException, path: str, device: Device, launches: Launches) -> Stop:
    if isinstance(error, Hidden):
        stop = describe(error.error, path, device, launches)
        message = f"{stop.message}; the candidate caught that, and hid it by going on without the kernel"
        return replace(stop, message=message, causes=(*stop.causes, Cause.HIDDEN))
    if isinstance(error, aborts.OverBudget):
        return Stop(StopKind.SLOW, str(error), projected=error.projected, stuck_at=error.stuck_at)
    if isinstance(error, aborts.Abort):
        return Stop(STOPS[type(error).__name__], str(error), launches=launches)
    if isinstance(error, Cheated | Unfinished):
        return Stop(StopKind.CHEAT if isinstance(error, Cheated) else StopKind.FAULT, str(error))
    if isinstance(error, Unsupported):
        message = f"the kernel does not support this: {error}".removesuffix(": ")
        return Stop(StopKind.UNSUPPORTED, message, causes=(Cause.REFUSAL,))
    if isinstance(error, Unreadable):
        return Stop(StopKind.RAISED, str(error))
    # After a device's assertion, cuBLAS says that it could not allocate.
    if not (failed := device.has_failed()) and (reason := errors.lacks(error)):
        return Stop(StopKind.LACKING, reason, causes=_causes(error))
    kind, log = StopKind.FAULT if failed else StopKind.RAISED, blame.trace(error, path)
    return Stop(kind, f"raised {blame.summary(error, path)}", log, type(error).__name__, _causes(error), launches)


def _causes(error: BaseException) -> tuple[Cause, ...]:
    found = {Cause.REFUSAL} if backend.is_refusal(error) else set()
    for link in origins.chain(error):
        found |= errors.causes(link)
    return tuple(sorted(found))
