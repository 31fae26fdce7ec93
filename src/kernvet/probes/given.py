"""Is it right on fresh draws of the problem's own inputs? The very first call counts: nothing warms up before it."""

from dataclasses import replace

from kernvet.probes.probe import Probe
from kernvet.probes.question import FIRST, Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

DRAWS = 3  # each costs an envelope, and the other probes draw again
HEAVY_DRAWS = 2  # two still tell a marginal element from chance, and show a result kept from the call before


class Given(Probe):
    name, noun = "given", "draw"

    def names(self, trial: Trial) -> list[str]:
        draws = 1 if trial.survey.random or not trial.survey.redraws else DRAWS if trial.load <= 1 else HEAVY_DRAWS
        return [str(number) for number in range(draws)]

    def question(self, name: str, demands: Demands) -> Question | None:
        return replace(FIRST, name=name) if name.isdecimal() else None
