"""The ways in which our own machinery stops a call.

They derive from BaseException, so that a candidate's `except Exception` fallback cannot swallow them.
"""

from collections import deque
from typing import ClassVar


class Abort(BaseException):
    """The call was ended by kernvet, not by the code that it ran."""

    recent: ClassVar[deque["Abort"]] = deque(maxlen=16)  # a bare `except:` still can, so the worker looks here

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        Abort.recent.append(self)


class NotEmulated(Abort):
    """The code needs something that this machine lacks, or our emulation failed. Never the candidate's fault."""


class OutOfBounds(Abort):
    """An interpreted kernel touched memory outside the tensors that it was given."""


class KernelFault(Abort):
    """An emulated CUDA kernel did something else that a GPU traps on, or leaves undefined."""


class Deadlock(Abort):
    """An interpreted kernel provably never ends, however its programs are scheduled."""


class OverBudget(Abort):
    """Interpreting the call costs more counted work than it was allowed."""

    def __init__(self, projected: float, stuck_at: str | None = None) -> None:
        super().__init__(f"interpreting this call takes about {projected:.0f} s or more")
        self.projected = projected
        self.stuck_at = stuck_at  # "file:line" of a `while` loop that used nearly all of the budget in one go
