"""Is it right on fresh draws of the problem's own inputs? The very first call counts: nothing warms up before it."""

from kernvet.probes.probe import Probe, plural
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case

DRAWS = 3
HEAVY_DRAWS = 2  # two still tell a marginal element from chance, and show a result kept from the call before


class Given(Probe):
    name = "given"
    own_inputs = True

    def cases(self, trial: Trial) -> list[Case]:
        draws = 1 if trial.survey.random else DRAWS if trial.load <= 1 else HEAVY_DRAWS
        return [Case(self.name, str(number)) for number in range(draws)]

    def knows(self, name: str) -> bool:
        return name.isdecimal()

    def counted(self, cases: int) -> str:
        return plural(cases, "draw")
