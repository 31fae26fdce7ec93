"""The judge's handle on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kernvet.core.stop import Cause, Launches, StopKind
from kernvet.process.channel import Blob, Message
from kernvet.process.child import WAITING, Bloated, Lost, Server, TimedOut

MODULE = "kernvet.worker.service"
LOADING_SECONDS = 30.0  # imports are slow and are not calls, so they get at least this, whatever the timeout
BUILDS_AHEAD = 2  # by other processes, for which a worker waits
INTERPRETER_SLACK = 20.0  # counted work bounds the interpreter; the clock is only a backstop for a busy machine


OVERRUNS = {"interpreting": StopKind.SLOW, WAITING: StopKind.LACKING}  # the phases in which running out is no hang


@dataclass
class Stopped(Exception):
    """A verb did not return."""

    kind: StopKind
    message: str
    log: str = ""
    exception: str = ""
    launches: Launches = field(default_factory=Launches)
    projected: float = 0.0
    stuck_at: str | None = None
    causes: Sequence[str] = ()
    past_import: bool = False  # the candidate's file is known to have run to its end


@dataclass(frozen=True)
class Limits:
    call_seconds: float
    compile_seconds: float
    memory_bytes: int
    work: float = 3.0  # for one interpreted call, in about seconds; a check makes a dozen calls


class Worker:
    def __init__(self, server: Server, limits: Limits) -> None:
        self.limits = limits
        self.has_libraries = False  # loading the candidate again would not reset what these hold
        self.has_written = False  # the first write may have to start the device
        self.sound = True  # nothing worse than an exception has stopped it
        self._child = server.child(f"{MODULE}:main", limits.memory_bytes)

    def ask(self, verb: str, *blobs: Blob, seconds: float = 0.0, **fields: Any) -> tuple[Message, list[Blob]]:
        """Raises Stopped. A verb that calls the candidate is told its `seconds`."""
        limits = self.limits
        budgets = {
            "running": seconds or max(limits.call_seconds, LOADING_SECONDS),
            "compiling": limits.compile_seconds,
            WAITING: BUILDS_AHEAD * limits.compile_seconds,
            "interpreting": INTERPRETER_SLACK * limits.work,
        }
        try:
            reply, parts = self._child.ask({"verb": verb, **fields}, *blobs, budgets=budgets)
        except TimedOut as late:
            self.sound, kind = False, OVERRUNS.get(late.phase, StopKind.HUNG)
            raise Stopped(kind, str(late), late.log, projected=late.seconds) from None
        except Lost as lost:
            self.sound, causes = False, [Cause.MEMORY] if isinstance(lost, Bloated) else []
            raise Stopped(StopKind.DIED, str(lost), lost.log, causes=causes) from None
        if failure := reply.get("failure"):
            self.sound &= failure["kind"] in (StopKind.RAISED, StopKind.SLOW)
            launches = Launches(**failure.get("launches", {}))
            raise Stopped(**{**failure, "kind": StopKind(failure["kind"]), "launches": launches})
        return reply, parts

    def pause(self) -> None:
        self._child.pause()

    def resume(self) -> None:
        self._child.resume()

    def close(self) -> None:
        self._child.close()
