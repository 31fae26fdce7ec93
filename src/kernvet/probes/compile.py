"""Does Triton's real compiler accept what the interpreter ran, and does it fit the GPU that was named?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.interpreted import Interpreted
from kernvet.probes.outcome import Outcome
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial
from kernvet.words import listed


class Compile(Interpreted):
    name = "compile"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        options = {"compile_first": True, "target": demands.target}
        return {"own": True, "fresh": True, "interpreter": options} if name == "own" else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        case, launches = outcomes[0].case, outcomes[0].launches
        if target := case.interpreter["target"]:
            return f"for {target}: {listed(launches.compiled)}"
        return "accepted by the compiler's front end; --target builds for a GPU"

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        if not (trial.rig.demands.target and outcomes):
            return None
        why = next(iter(outcomes[0].launches.unchecked), None if outcomes[0].held or outcomes[0].verdict else summary)
        return why and f"--target could not be met: {why}"
