"""What surrounds each run of the candidate's code, and the Stop that an exception there comes to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial

from kernvet.backends import backend, errors, origins
from kernvet.backends.attempts import Attempts, Hidden, Run
from kernvet.backends.devices import Device
from kernvet.backends.tracer import Tracer
from kernvet.core import aborts
from kernvet.core.case import Emulation
from kernvet.core.result import Unsupported
from kernvet.core.stop import Cause, Launches, Stop, StopKind
from kernvet.problems.text import Unreadable
from kernvet.process import blame
from kernvet.process.sandbox import denials
from kernvet.process.service import Phases
from kernvet.space.flags import Enter
from kernvet.worker.seals import Seals

AS_USUAL = Emulation()
STOPS = {
    "NotEmulated": StopKind.LACKING,
    "OutOfBounds": StopKind.FAULT,
    "KernelFault": StopKind.FAULT,
    "Race": StopKind.FAULT,
    "FalsePromise": StopKind.FAULT,
    "Violated": StopKind.FAULT,
    "Deadlock": StopKind.DEADLOCK,
}


class Watch:
    """Over one loading of the file at `path`. `work_limit` and `target` are for the interpreter."""

    def __init__(
        self, phases: Phases, path: str = "", work_limit: float = 0.0, target: str | None = None, hasty: bool = False
    ) -> None:
        self._hasty = hasty
        self.path, self._work_limit, self._target = path and os.path.abspath(path), work_limit, target
        self.contexts: list[Enter] = []
        self.seals: Seals | None = None
        self._on_launch = partial(phases.within, "interpreting")
        self._attempts = Attempts(backend.is_refusal)
        self.launches: backend.Observer = Launches  # of the last run

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer()

    def distrust(self, *, thorough: bool = True) -> None:
        """From here on, the code that runs may cheat."""
        self.seals = Seals(thorough=thorough)
        self._attempts.distrust()

    @contextmanager
    def running(self, run: Run = Run.OTHER, emulation: Emulation = AS_USUAL, sealed: bool = True) -> Iterator[None]:
        limit, target = emulation.limit or self._work_limit, emulation.target or self._target
        observing = backend.observe(replace(emulation, limit=limit, target=target, hasty=self._hasty), self._on_launch)
        with self._attempts.watched(run):
            with observing as self.launches, ExitStack() as entered:
                for enter in self.contexts:
                    entered.enter_context(enter() or nullcontext())
                yield
            while aborts.Abort.recent:  # what ran after a swallowed stop was a fallback, and not the kernel
                if blame.caught_by_user(stop := aborts.Abort.recent.popleft(), self.path):
                    raise stop
            if sealed:
                self.check_seals(thorough=run is Run.GIVEN)

    def check_seals(self, *, thorough: bool = True) -> None:
        if evidence := self.seals and self.seals.evidence(thorough=thorough):
            raise Cheated(evidence)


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
        return Stop(StopKind.RAISED, str(error), causes=(Cause.DENIED,) * denials.was_denied(error))
    # After a device's assertion, cuBLAS says that it could not allocate.
    if not (failed := device.has_failed()) and (reason := errors.lacks(error)):
        return Stop(StopKind.LACKING, reason, causes=_causes(error))
    kind, log = StopKind.FAULT if failed else StopKind.RAISED, blame.trace(error, path)
    stop = Stop(kind, f"raised {blame.summary(error, path)}", log, type(error).__name__, _causes(error), launches)
    if failed:
        return replace(stop, causes=(*stop.causes, Cause.DEVICE))
    return replace(stop, missing=denials.missing(error))


def _causes(error: BaseException) -> tuple[Cause, ...]:
    found = {Cause.REFUSAL} if backend.is_refusal(error) else set()
    for link in origins.chain(error):
        found |= errors.causes(link)
    return tuple(sorted(found | ({Cause.DENIED} if denials.was_denied(error) else set())))
