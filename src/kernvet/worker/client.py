"""The judge's handle on a worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from kernvet.runtime.channel import Blob, Message
from kernvet.runtime.children import WAITING, Bloated, Lost, Server, TimedOut

MODULE = "kernvet.worker.verbs"
LOADING_SECONDS = 30.0  # imports are slow and are not calls, so they get at least this, whatever the timeout
BUILDS_AHEAD = 2  # by other processes, for which a worker waits
INTERPRETER_SLACK = 20.0  # counted work bounds the interpreter; the clock is only a backstop for a busy machine


class Trouble(StrEnum):
    RAISED = "raised"
    DIED = "died"
    HUNG = "hung"
    DEADLOCK = "deadlock"  # proved by the interpreter
    FAULT = "fault"  # an access out of bounds, or an error of the device
    CHEAT = "cheat"  # evidence of tampering
    LACKING = "lacking"  # this machine cannot run it
    SLOW = "slow"  # too much work for the interpreter


OVERRUNS = {"interpreting": Trouble.SLOW, WAITING: Trouble.LACKING}  # the phases in which running out is no hang


class Cause(StrEnum):
    """What may excuse a stop."""

    MEMORY = "memory"  # it ran out
    NO_BACKWARD = "no backward"
    WATCHING = "watching"  # what it does cannot be done while its allocations are watched


@dataclass(frozen=True)
class Launches:
    """What the interpreter saw of some calls."""

    programs: Sequence[int] = ()  # the sizes of the grids
    work: float = 0.0  # counted, in about seconds
    configs: int = 0  # of the autotuner that has most
    tunes: bool = False  # whether one would make trial launches on a GPU
    chosen: Sequence[str] = ()
    compiled: Sequence[str] = ()
    unchecked: Sequence[str] = ()
    raced: Sequence[str] = ()  # races that were let come out the other way
    float_atomics: bool = False

    def __add__(self, other: "Launches") -> "Launches":
        said = ("chosen", "compiled", "unchecked", "raced")
        return Launches(
            programs=(*self.programs, *other.programs),
            work=self.work + other.work,
            configs=max(self.configs, other.configs),
            tunes=self.tunes or other.tunes,
            float_atomics=self.float_atomics or other.float_atomics,
            **{name: tuple(dict.fromkeys([*getattr(self, name), *getattr(other, name)])) for name in said},
        )


@dataclass
class Stopped(Exception):
    """A verb did not return."""

    kind: Trouble
    message: str
    log: str = ""
    type: str = ""  # of the exception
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
            self.sound, kind = False, OVERRUNS.get(late.phase, Trouble.HUNG)
            raise Stopped(kind, str(late), late.log, projected=late.seconds) from None
        except Lost as lost:
            self.sound, causes = False, [Cause.MEMORY] if isinstance(lost, Bloated) else []
            raise Stopped(Trouble.DIED, str(lost), lost.log, causes=causes) from None
        if failure := reply.get("failure"):
            self.sound &= failure["kind"] in (Trouble.RAISED, Trouble.SLOW)
            launches = Launches(**failure.get("launches", {}))
            raise Stopped(**{**failure, "kind": Trouble(failure["kind"]), "launches": launches})
        return reply, parts

    def pause(self) -> None:
        self._child.pause()

    def resume(self) -> None:
        self._child.resume()

    def close(self) -> None:
        self._child.close()
