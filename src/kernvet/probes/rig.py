"""What the trials of a run share, and what the oracle tells them of a problem."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from kernvet.oracle.client import Oracle
from kernvet.problems.pair import Pair, Problem
from kernvet.problems.weights import Inventory
from kernvet.process.channel import Message
from kernvet.process.child import Server
from kernvet.worker.client import Limits


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    stateful: bool
    has_modes: bool
    random: str  # why values cannot be compared, if so
    redraws: bool  # else every draw is the same
    shares_weights: bool  # else each side keeps its own
    stepped: bool = False  # a case is a sequence of steps

    @classmethod
    def from_json(cls, fields: Message) -> "Survey":
        return cls(**{**fields, "inventory": Inventory.from_json(fields["inventory"])})


@dataclass(frozen=True)
class Demands:
    """What the user asks of a candidate, beyond or short of the default."""

    backward: bool = False
    graph: bool = False
    deterministic: bool = False
    nonfinite: bool = False
    kernel: bool = False
    target: str | None = None
    memory: bool = True  # every case is held to what the `memory` probe asks of inputs
    other_sizes: bool = True
    other_layouts: bool = True


@dataclass(frozen=True)
class Rig:
    server: Server
    oracle: Oracle
    limits: Limits
    precision: str | None = None
    tolerances: tuple[float, float] | None = None  # atol and rtol, in place of the envelope
    demands: Demands = field(default_factory=Demands)
    alone: Callable[[], AbstractContextManager[object]] = nullcontext  # keeps other jobs off the device meanwhile
    server_for: Callable[[Pair], Server] | None = None  # of another pair, such as a timing's baseline

    def rule(self, precision: str | None, *, diagnose: bool = False) -> Message:
        """By which the oracle compares. A trial may have gone on at another precision than the rig's."""
        return {"precision": precision, "tolerances": self.tolerances, "diagnose": diagnose}

    def survey(self, problem: Problem) -> Survey:
        return Survey.from_json(self.oracle.ask("survey", problem)[0])
