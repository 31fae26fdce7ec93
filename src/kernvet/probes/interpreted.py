"""The probes of interpreted Triton kernels: does the real compiler accept them, do they race, is every tuning right?"""

from collections.abc import Sequence
from typing import Any

from kernvet.core.words import listed
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

TUNING_PATIENCE = 12.0  # small tiles, and the trial launches, cost more than the call that fitted
RACING_PATIENCE = 20.0  # tracking accesses and confirming a race cost more than the call that fitted


class Interpreted(Probe):
    def names(self, trial: Trial) -> list[str]:
        if not trial.launches.programs:
            raise DoesNotApply("no Triton kernel was interpreted")
        return ["own"]

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        return [note for outcome in outcomes for note in outcome.launches.unchecked]


# Is every configuration right that the autotuner could choose, also after its trial launches?


class Autotune(Interpreted):
    name, noun = "autotune", "configuration"
    least, effort = 2, 10.0

    def names(self, trial: Trial) -> list[str]:
        super().names(trial)
        if not trial.launches.tunes:
            raise DoesNotApply("no kernel has a choice of configurations")
        return [str(number) for number in range(trial.launches.configs)]

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        if not name.isdecimal():
            return None
        return {"own": True, "fresh": True, "interpreter": {"config": int(name), "limit": TUNING_PATIENCE}}


# Does an interpreted kernel's result depend on the order in which its programs run?


class Races(Interpreted):
    name = "races"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"own": True, "interpreter": {"unlucky": True, "limit": RACING_PATIENCE}} if name == "own" else None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        launches = outcomes[0].launches
        found = "none that changes the result" if launches.raced else "none between programs"
        return found + (", as far as they could be tracked" if launches.unchecked else "")

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        harmless = [race for outcome in outcomes if outcome.held for race in outcome.launches.raced]
        return super().notes(trial, outcomes) + [f"a race that left the result right: {race}" for race in harmless[:1]]


# Does Triton's real compiler accept what the interpreter ran, and does it fit the GPU that was named?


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
