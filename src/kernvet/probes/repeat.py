"""Does the same call give the same answer, again and again, and after a call at other sizes?"""

from collections.abc import Sequence
from typing import Any

from kernvet.core.case import AFTER, read_sizes
from kernvet.core.words import counted
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

UNORDERED = "--deterministic needs a GPU here: the interpreter makes float atomics in one order only"
CALLS = 8  # they share one envelope, so they are cheap; --repeat makes more
INTERPRETED_CALLS = 2  # the interpreter always runs programs in one order, so more would show nothing new


class Repeat(Probe):
    name = "repeat"
    least, effort = 3, 4.0

    def names(self, trial: Trial) -> list[str]:
        same = f"same:{INTERPRETED_CALLS if trial.launches.programs or trial.load > 1 else CALLS}"
        return [same, *(trial.plan(self.name)["names"] if trial.rig.demands.other_sizes else [])]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        kind, _, times = name.partition(":")
        if name.startswith(AFTER) and read_sizes(times):
            return {"fresh": True}
        return {"own": True, "times": int(times)} if kind == "same" and times.isdecimal() and int(times) else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        calls = sum(outcome.case.times for outcome in outcomes if outcome.case.own)
        after = sum(not outcome.case.own for outcome in outcomes)
        return counted(calls, "identical call") + (f"; {after} after a call at other sizes" if after else "")

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        return UNORDERED if trial.rig.demands.deterministic and trial.launches.float_atomics else None
