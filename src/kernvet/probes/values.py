"""Is it right on other values that the reference handles: scaled, shifted, signed, zero, and integers at their ends?"""

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe, plural
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case

TOTAL_LOAD = 9.0  # what all cases together may cost, where 1 is the largest problem that is judged as given
LEAST_CASES = 2


class Values(Probe):
    name = "values"

    def cases(self, trial: Trial) -> list[Case]:
        if not trial.survey.values:
            raise DoesNotApply("no input is free to take other values")
        return [Case(self.name, name) for name in trial.survey.values[: _affordable(trial)]]

    def counted(self, cases: int) -> str:
        return plural(cases, "range")

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        left_out = trial.survey.values[_affordable(trial) :]
        return [f"the problem is too large for these values to be tried too: {', '.join(left_out)}"] if left_out else []


def _affordable(trial: Trial) -> int:
    return len(trial.survey.values) if trial.load <= 1 else max(LEAST_CASES, int(TOTAL_LOAD / trial.load))
