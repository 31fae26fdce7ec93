"""The judge's handle on a worker."""

from dataclasses import dataclass

from kernvet.core.protocol import Reply, Request
from kernvet.core.stop import Cause, Stop, StopKind
from kernvet.process.child import WAITING, Bloated, Killed, Lost, Server, TimedOut

MODULE = "kernvet.worker.service"
LOADING_SECONDS = 30.0  # imports are slow and are not calls, so they get at least this, whatever the timeout
BUILDS_AHEAD = 2  # by other processes, for which a worker waits
INTERPRETER_SLACK = 20.0  # counted work bounds the interpreter; the clock is only a backstop for a busy machine
OVERRUNS = {"interpreting": StopKind.SLOW, WAITING: StopKind.LACKING}  # the phases in which running out is no hang
CAUSES = {Bloated: (Cause.MEMORY,), Killed: (Cause.KILLED,)}


class Stopped(Exception):
    """A request got no reply."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.message)
        self.stop = stop


def malformed(what: str) -> Stopped:
    """For a reply that has its type, and still cannot be true."""
    return Stopped(Stop(StopKind.DIED, f"its worker sent {what}"))


@dataclass(frozen=True)
class Allowance:
    """What a worker may spend."""

    call_seconds: float
    compile_seconds: float
    memory_bytes: int
    work: float = 3.0  # for one interpreted call, in about seconds; a check makes a dozen calls


class Worker:
    def __init__(self, server: Server, allowance: Allowance) -> None:
        self.allowance = allowance
        self.has_libraries = False  # loading the candidate again would not reset what these hold
        self.has_written = False  # the first write may have to start the device
        self.sound = True  # nothing worse than an exception has stopped it
        self._child = server.child(f"{MODULE}:main", allowance.memory_bytes)
        self.reads = self._child.reads

    def ask(self, request: Request[Reply], seconds: float = 0.0) -> Reply:
        """Raises Stopped. A request that calls the candidate has its own `seconds`."""
        allowance = self.allowance
        budgets = {
            "running": seconds or max(allowance.call_seconds, LOADING_SECONDS),
            "compiling": allowance.compile_seconds,
            WAITING: BUILDS_AHEAD * allowance.compile_seconds,
            "interpreting": INTERPRETER_SLACK * allowance.work,
        }
        try:
            reply = self._child.ask(request, Stop, budgets)
        except Lost as lost:
            self.sound = False
            raise Stopped(_stop_of(lost)) from None
        if isinstance(reply, Stop):
            self.sound &= reply.kind in (StopKind.RAISED, StopKind.SLOW)
            raise Stopped(reply)
        return reply

    def pause(self) -> None:
        self._child.pause()

    def resume(self) -> None:
        self._child.resume()

    def close(self) -> None:
        self._child.close()


def _stop_of(lost: Lost) -> Stop:
    if isinstance(lost, TimedOut):
        return Stop(OVERRUNS.get(lost.phase, StopKind.HUNG), str(lost), lost.log, projected=lost.seconds)
    return Stop(StopKind.DIED, str(lost), lost.log, causes=CAUSES.get(type(lost), ()))
