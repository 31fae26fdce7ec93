"""What the trials of a run share, and what the oracle tells them of a problem."""

from dataclasses import dataclass

from kernvet.oracle.client import Oracle
from kernvet.problems.suite import Problem
from kernvet.problems.weights import Inventory
from kernvet.runtime.forks import ForkServer
from kernvet.worker.client import Limits


@dataclass(frozen=True)
class Survey:
    inventory: Inventory
    stateful: bool
    has_modes: bool
    random: str  # why values cannot be compared, if so
    values: list[str]  # the cases of the `values` probe that apply


@dataclass(frozen=True)
class Rig:
    server: ForkServer
    oracle: Oracle
    limits: Limits
    precision: str | None = None
    tolerances: tuple[float, float] | None = None  # atol and rtol, in place of the envelope

    def survey(self, problem: Problem) -> Survey:
        fields, _ = self.oracle.ask("survey", problem)
        return Survey(**{**fields, "inventory": Inventory.from_json(fields["inventory"])})
