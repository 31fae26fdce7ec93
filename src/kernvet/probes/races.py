"""Does an interpreted kernel's result depend on the order in which its programs run?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.interpreted import Interpreted
from kernvet.probes.outcome import Outcome
from kernvet.probes.rig import Demands

PATIENCE = 20.0  # tracking accesses and confirming a race cost more than the call that fitted


class Races(Interpreted):
    name = "races"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"own": True, "interpreter": {"races": True, "limit": PATIENCE}} if name == "own" else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        return "none between programs" + (" that could be tracked" if outcomes[0].launches.unchecked else "")
