"""Does an interpreted kernel's result depend on the order in which its programs run?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.interpreted import Interpreted
from kernvet.probes.outcome import Outcome
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

PATIENCE = 20.0  # tracking accesses and confirming a race cost more than the call that fitted


class Races(Interpreted):
    name = "races"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"own": True, "interpreter": {"unlucky": True, "limit": PATIENCE}} if name == "own" else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        launches = outcomes[0].launches
        found = "none that changes the result" if launches.raced else "none between programs"
        return found + (", as far as they could be tracked" if launches.unchecked else "")

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        harmless = [race for outcome in outcomes if outcome.held for race in outcome.launches.raced]
        return super().notes(trial, outcomes) + [f"a race that left the result right: {race}" for race in harmless[:1]]
