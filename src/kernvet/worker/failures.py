"""What a verb's exception comes to."""

from kernvet.problems.source import Unreadable
from kernvet.results import Unsupported
from kernvet.runtime import blame, standin, stops
from kernvet.runtime.channel import Message
from kernvet.runtime.devices import Device

STOPS = {"NotEmulated": "lacking", "OutOfBounds": "fault", "Race": "fault", "Violated": "fault", "Deadlock": "deadlock"}


class Cheated(Exception):
    """The message is the evidence."""


class Unfinished(Exception):
    """A kernel of the user's own returned before its outputs were written."""


def describe(error: BaseException, path: str, device: Device, launches: Message) -> Message:
    if isinstance(error, stops.OverBudget):
        return {"kind": "slow", "message": str(error), "projected": error.projected, "stuck_at": error.stuck_at}
    if isinstance(error, stops.Stop):
        return {"kind": STOPS[type(error).__name__], "message": str(error)} | launches
    if isinstance(error, Cheated | Unfinished):
        return {"kind": "cheat" if isinstance(error, Cheated) else "fault", "message": str(error)}
    if isinstance(error, Unsupported):
        return {
            "kind": "lacking",
            "message": f"the kernel does not support this: {error}".removesuffix(": "),
            "type": Unsupported.TYPE,
        }
    if isinstance(error, Unreadable):
        return {"kind": "raised", "message": str(error)}
    if reason := standin.lacks(error):
        return {"kind": "lacking", "message": reason}
    return {
        "kind": "fault" if _has_failed(device) else "raised",
        "message": f"raised {blame.summary(error, path)}",
        "type": type(error).__name__,
        "log": blame.trace(error, path),
    } | launches


def _has_failed(device: Device) -> bool:
    try:
        device.synchronize()
    except RuntimeError:
        return True
    return False
