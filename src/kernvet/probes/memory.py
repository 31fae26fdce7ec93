"""Does it write all of its output and nothing else, and read only what the reference reads?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

MANNERS: dict[str, dict[str, Any]] = {
    "poisoned": {"own": True, "poison": "nan", "conduct": "all", "fresh": True},
    "guarded": {"own": True, "poison": "finite", "guarded": True},
    "kept": {"own": True, "conduct": "all"},
    "unread": {"own": True},
    "unread-nan": {},
}
SHOWN = {
    "poisoned": "no input overwritten, output fully written",
    "guarded": "guard bands intact",
    "kept": "earlier results safe",
    "unread": "unread regions ignored",
}


class Memory(Probe):
    name = "memory"

    def names(self, trial: Trial) -> list[str]:
        return ["poisoned", "guarded", "kept", *trial.plan(self.name)["names"]]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return MANNERS.get(name)

    def held(self, outcomes: Sequence[Outcome]) -> str:
        return ", ".join(SHOWN[outcome.case.name] for outcome in outcomes if outcome.case.name in SHOWN)
